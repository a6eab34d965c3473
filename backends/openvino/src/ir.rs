//! OpenVINO's IR: layers and the edges between them, as XML. The C API has no other way to build a model.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::Write;

use crate::store::ALIGNMENT;

/// In lower case, these are OpenVINO's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Element {
    F32,
    F16,
    BF16,
    I32,
    I8,
    U8,
    I4,
    U4,
    U2,
}

impl Element {
    pub(crate) fn bits(self) -> usize {
        match self {
            Self::F32 | Self::I32 => 32,
            Self::F16 | Self::BF16 => 16,
            Self::I8 | Self::U8 => 8,
            Self::I4 | Self::U4 => 4,
            Self::U2 => 2,
        }
    }

    pub(crate) fn bytes(self, count: usize) -> usize {
        (count * self.bits()).div_ceil(8)
    }

    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// One output of a layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Port {
    layer: usize,
    index: usize,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Kind {
    /// Its place among the parameters.
    Parameter(Element, usize),
    /// A constant, by its offset in the store.
    Stored(Element, Vec<usize>, u64),
    /// A constant, by its offset among the literals.
    Literal(Element, Vec<usize>, u64),
    /// Widens a constant to F32, and asks OpenVINO not to do so ahead of time.
    Decompress,
    /// A name, the number of its set of operations, and attributes.
    Op(&'static str, u8, &'static str),
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Layer {
    kind: Kind,
    inputs: Vec<Port>,
    outputs: usize,
}

#[derive(Default)]
struct Literals {
    all: Vec<u8>,
    offsets: HashMap<Vec<u8>, u64>,
}

/// A model in the making. A layer or a literal that is asked for twice is made once.
#[derive(Default)]
pub(crate) struct Ir {
    layers: RefCell<HashMap<Layer, usize>>,
    literals: RefCell<Literals>,
    results: Vec<Port>,
}

impl Ir {
    /// Parameters must be made in the order of their places.
    pub(crate) fn parameter(&self, element: Element, place: usize) -> Port {
        self.add(Kind::Parameter(element, place), &[], 1)
    }

    pub(crate) fn stored(&self, element: Element, shape: &[usize], offset: u64) -> Port {
        self.add(Kind::Stored(element, shape.to_vec(), offset), &[], 1)
    }

    pub(crate) fn literal<T: bytemuck::Pod>(&self, element: Element, shape: &[usize], values: &[T]) -> Port {
        let Literals { all, offsets } = &mut *self.literals.borrow_mut();
        let offset = offsets.entry(bytemuck::cast_slice(values).to_vec()).or_insert_with_key(|bytes| {
            all.resize(all.len().next_multiple_of(ALIGNMENT), 0);
            all.extend(bytes);
            (all.len() - bytes.len()) as u64
        });
        self.add(Kind::Literal(element, shape.to_vec(), *offset), &[], 1)
    }

    pub(crate) fn decompress(&self, constant: Port) -> Port {
        self.add(Kind::Decompress, &[constant], 1)
    }

    pub(crate) fn op(&self, name: &'static str, opset: u8, attributes: &'static str, inputs: &[Port]) -> Port {
        self.add(Kind::Op(name, opset, attributes), inputs, 1)
    }

    /// Cuts `x` along its last axis, into `count` parts of these lengths.
    pub(crate) fn split(&self, x: Port, lengths: Port, count: usize) -> impl Iterator<Item = Port> + use<> {
        let axis = self.literal(Element::I32, &[], &[-1]);
        let Port { layer, .. } = self.add(Kind::Op("VariadicSplit", 1, ""), &[x, axis, lengths], count);
        (0..count).map(move |index| Port { layer, index })
    }

    pub(crate) fn result(&mut self, port: Port) {
        self.results.push(port);
    }

    pub(crate) fn has_results(&self) -> bool {
        !self.results.is_empty()
    }

    /// Gives up the bytes of the literals, which [`Ir::xml`] must be told the offset of.
    pub(crate) fn take_literals(&mut self) -> Vec<u8> {
        self.literals.take().all
    }

    /// `shapes` has each parameter's, with nothing for an extent that is dynamic. OpenVINO infers all others.
    pub(crate) fn xml(&self, shapes: &[[Option<usize>; 2]], literals: u64) -> String {
        let made = self.layers.borrow();
        let mut layers: Vec<&Layer> = made.keys().collect();
        layers.sort_by_cached_key(|&layer| made[layer]);
        let result = |&port| Layer { kind: Kind::Op("Result", 1, ""), inputs: vec![port], outputs: 0 };
        let results: Vec<Layer> = self.results.iter().map(result).collect();

        let (mut xml, mut edges) = (String::from(r#"<net name="brisq" version="11"><layers>"#), String::new());
        for (id, layer) in layers.iter().copied().chain(&results).enumerate() {
            let (name, opset, data) = layer.kind.describe(shapes, literals);
            let _ = write!(xml, r#"<layer id="{id}" name="{name}{id}" type="{name}" version="opset{opset}">"#);
            let _ = write!(xml, "<data {data}/><input>");
            for (port, Port { layer, index }) in layer.inputs.iter().enumerate() {
                let from = layers[*layer].inputs.len() + index;
                let _ = write!(xml, r#"<port id="{port}"/>"#);
                let _ = write!(
                    edges,
                    r#"<edge from-layer="{layer}" from-port="{from}" to-layer="{id}" to-port="{port}"/>"#
                );
            }
            xml += "</input><output>";
            for port in (layer.inputs.len()..).take(layer.outputs) {
                let _ = write!(xml, r#"<port id="{port}" precision="UNSPECIFIED"/>"#);
            }
            xml += "</output>";
            if layer.kind == Kind::Decompress {
                xml += r#"<rt_info><attribute name="decompression" version="0"/></rt_info>"#;
            }
            xml += "</layer>\n";
        }
        format!("{xml}</layers><edges>{edges}</edges></net>")
    }

    fn add(&self, kind: Kind, inputs: &[Port], outputs: usize) -> Port {
        let mut layers = self.layers.borrow_mut();
        let next = layers.len();
        Port { layer: *layers.entry(Layer { kind, inputs: inputs.to_vec(), outputs }).or_insert(next), index: 0 }
    }
}

impl Kind {
    fn describe(&self, shapes: &[[Option<usize>; 2]], literals: u64) -> (&'static str, u8, String) {
        let typed = |element: &Element, dims: Vec<String>| {
            format!(r#"element_type="{}" shape="{}""#, element.name(), dims.join(","))
        };
        let constant = |element, shape: &[usize], offset| {
            let typed = typed(element, shape.iter().map(usize::to_string).collect());
            ("Const", 1, format!(r#"{typed} offset="{offset}" size="{}""#, element.bytes(shape.iter().product())))
        };
        match self {
            Self::Parameter(element, place) => {
                let dims = shapes[*place].iter().map(|dim| dim.map_or("?".to_owned(), |dim| dim.to_string()));
                ("Parameter", 1, typed(element, dims.collect()))
            }
            Self::Stored(element, shape, offset) => constant(element, shape, *offset),
            Self::Literal(element, shape, offset) => constant(element, shape, literals + offset),
            Self::Decompress => ("Convert", 1, r#"destination_type="f32""#.to_owned()),
            Self::Op(name, opset, attributes) => (name, *opset, (*attributes).to_owned()),
        }
    }
}
