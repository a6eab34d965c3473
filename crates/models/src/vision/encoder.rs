//! An encoder's graph in the making: its weights, and its inputs with the way to fill each from a tile.

use std::collections::HashSet;

use brisq_formats::{Source, Tensor};
use brisq_image::{Pixels, Size};
use tensor_ir::op::{self, NormKind};
use tensor_ir::{DType, Dim, Element, Graph, Op, Symbol, Value};

use super::shape::Shape;
use crate::layers::same_shape;
use crate::refusal::{damaged, unsupported};
use crate::{Error, Result, Weight, values};

/// Below this many values, rounding a matrix saves no time that anyone would notice.
const WORTH_ROUNDING: usize = 1 << 18;

/// One input's words, for a tile with this many patches across and down.
type Fill = Box<dyn Fn(Size) -> Vec<u32> + Send + Sync>;

/// The graph that takes one tile to its rows.
#[non_exhaustive]
pub struct EncoderGraph {
    /// The graph.
    pub graph: Graph,
    /// Every weight of the graph, in its order.
    pub weights: Vec<Weight>,
    /// Output: the rows for the language model, line by line of the tile.
    pub rows: Value,
    shape: Shape,
    pixels: Value,
    /// The patches, and a class token before them if the encoder has one.
    places: Symbol,
    class_tokens: usize,
    outputs: Symbol,
    inputs: Vec<(Value, Fill)>,
}

/// The methods of [`tensor_ir::Program`] that prepare a run, for whatever runs a graph.
pub trait Inputs {
    /// Sets a symbol.
    fn set(&mut self, symbol: Symbol, rows: usize) -> tensor_ir::Result<()>;
    /// An input's rows.
    fn input<T: Element>(&mut self, value: Value) -> tensor_ir::Result<&mut [T]>;
}

impl EncoderGraph {
    /// Readies a program that was compiled from the graph for a tile from [`Projector::cut`](crate::Projector::cut).
    pub fn feed(&self, program: &mut impl Inputs, tile: &Pixels) -> tensor_ir::Result<()> {
        let Shape { patch_side, merge, mean, deviation, .. } = self.shape;
        let patches = tile.size().map(|side| side / patch_side);
        program.set(self.places, self.class_tokens + patches.area())?;
        program.set(self.outputs, patches.area() / merge.pow(2))?;
        // A class token's row stays zero.
        let pixels = &mut program.input(self.pixels)?[self.class_tokens * 3 * patch_side.pow(2)..];
        pixels.copy_from_slice(&tile.patches(patch_side, mean, deviation));
        for (input, fill) in &self.inputs {
            program.input(*input)?.copy_from_slice(&fill(patches));
        }
        Ok(())
    }
}

pub(super) struct Encoder<'a> {
    pub(super) source: &'a Source,
    pub(super) shape: &'a Shape,
    pub(super) graph: Graph,
    /// Input `[places, 3·patch_side²]`.
    pub(super) pixels: Value,
    pub(super) places: Symbol,
    pub(super) class_tokens: usize,
    pub(super) outputs: Symbol,
    weights: Vec<Weight>,
    inputs: Vec<(Value, Fill)>,
    /// The source's tensors that are accounted for.
    used: HashSet<String>,
    rounded: bool,
}

pub(super) fn graph_error(error: tensor_ir::Error) -> Error {
    damaged(format_args!("its tensors don't fit together: {error}"))
}

impl<'a> Encoder<'a> {
    pub(super) fn new(source: &'a Source, shape: &'a Shape, rounded: bool) -> Result<Self> {
        let mut graph = Graph::new();
        let class_tokens = usize::from(source.get("v.class_embd").is_some());
        let places = graph.symbol(class_tokens + shape.tile_rows * shape.merge.pow(2)).map_err(graph_error)?;
        let outputs = graph.symbol(shape.tile_rows).map_err(graph_error)?;
        let pixels = graph.input(DType::F32, places, 3 * shape.patch_side.pow(2)).map_err(graph_error)?;
        let (weights, inputs, used) = Default::default();
        let mut encoder =
            Self { source, shape, graph, pixels, places, class_tokens, outputs, weights, inputs, used, rounded };
        // Some files hold an encoder for sound too.
        encoder.ignore("a.");
        encoder.ignore("mm.a.");
        Ok(encoder)
    }

    pub(super) fn finish(mut self, rows: Value) -> Result<EncoderGraph> {
        if let Some((name, _)) = self.source.tensors().find(|(name, _)| !self.used.contains(*name)) {
            return Err(unsupported(format_args!("a projector with the tensor {name}")));
        }
        self.graph.output(rows).map_err(graph_error)?;
        let Self { graph, weights, pixels, places, class_tokens, outputs, inputs, .. } = self;
        Ok(EncoderGraph {
            graph,
            weights,
            rows,
            shape: self.shape.clone(),
            pixels,
            places,
            class_tokens,
            outputs,
            inputs,
        })
    }

    pub(super) fn op(&mut self, op: impl Into<Op>, operands: &[Value]) -> Result<Value> {
        self.graph.add(op, operands).map_err(graph_error)
    }

    /// An input of ids, which `fill` makes from a tile's size in patches.
    pub(super) fn ids<I: Iterator<Item = usize>>(
        &mut self,
        rows: impl Into<Dim>,
        cols: usize,
        fill: impl Fn(Size) -> I + Send + Sync + 'static,
    ) -> Result<Value> {
        let input = self.graph.input(DType::I32, rows, cols).map_err(graph_error)?;
        self.inputs.push((input, Box::new(move |patches| fill(patches).map(|id| id as u32).collect())));
        Ok(input)
    }

    /// The same for `cols` numbers for each place.
    pub(super) fn numbers<I: Iterator<Item = f32>>(
        &mut self,
        cols: usize,
        fill: impl Fn(Size) -> I + Send + Sync + 'static,
    ) -> Result<Value> {
        let input = self.graph.input(DType::F32, self.places, cols).map_err(graph_error)?;
        self.inputs.push((input, Box::new(move |patches| fill(patches).map(f32::to_bits).collect())));
        Ok(input)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.source.get(name).is_some()
    }

    /// Accounts for the tensors whose names start so, which have no bearing on the result.
    pub(super) fn ignore(&mut self, prefix: &str) {
        let names = self.source.tensors().map(|(name, _)| name);
        self.used.extend(names.filter(|name| name.starts_with(prefix)).map(str::to_owned));
    }

    /// A tensor of this shape, row length first.
    pub(super) fn tensor(&mut self, name: &str, dims: &[usize]) -> Result<Tensor> {
        let tensor = self.source.tensor(name)?;
        if !same_shape(tensor.dims(), dims) || tensor.dtype() == DType::I32 {
            return Err(damaged(format_args!("the tensor {name} is {tensor:?}, but the settings call for {dims:?}")));
        }
        self.used.insert(name.to_owned());
        Ok(tensor.clone())
    }

    /// Adds a weight with rows of `cols`.
    pub(super) fn weight(&mut self, name: &str, tensor: Tensor, cols: usize) -> Result<Value> {
        let value = self.graph.weight(tensor.dtype(), tensor.value_count() / cols, cols).map_err(graph_error)?;
        self.weights.push(Weight { value, name: name.to_owned(), tensor });
        Ok(value)
    }

    /// An F32 weight of one row.
    pub(super) fn vector(&mut self, name: &str, len: usize) -> Result<Value> {
        let tensor = values::to_f32(&self.tensor(name, &[len])?)?;
        self.weight(name, tensor, len)
    }

    /// `x` times `NAME.weight`, which may have any number of rows.
    pub(super) fn product(&mut self, x: Value, name: &str) -> Result<Value> {
        let (name, cols) = (format!("{name}.weight"), self.graph.ty(x).cols);
        let rows = self.source.tensor(&name)?.dims().get(1).copied().unwrap_or(1);
        let mut matrix = self.tensor(&name, &[cols, rows])?;
        // The projection into the language model is little of the work, and its errors aren't averaged out.
        let is_in_layer = name.starts_with("v.blk.") && cols.is_multiple_of(DType::Q8_0.block_len());
        let is_wide = matches!(matrix.dtype(), DType::F16 | DType::BF16) && matrix.value_count() >= WORTH_ROUNDING;
        if self.rounded && is_in_layer && is_wide {
            matrix = values::to_q8_0(&matrix)?;
        }
        let matrix = self.weight(&name, matrix, cols)?;
        self.op(Op::MatMul, &[x, matrix])
    }

    /// Adds `NAME.bias`, if there is one.
    pub(super) fn biased(&mut self, x: Value, name: &str) -> Result<Value> {
        let name = format!("{name}.bias");
        if !self.has(&name) {
            return Ok(x);
        }
        let bias = self.vector(&name, self.graph.ty(x).cols)?;
        self.op(Op::Add, &[x, bias])
    }

    pub(super) fn linear(&mut self, x: Value, name: &str) -> Result<Value> {
        let product = self.product(x, name)?;
        self.biased(product, name)
    }

    /// Normalises each row, with `NAME.weight` and `NAME.bias`.
    pub(super) fn norm(&mut self, x: Value, kind: NormKind, name: &str) -> Result<Value> {
        let scale = self.vector(&format!("{name}.weight"), self.shape.width)?;
        let normed = self.op(op::Norm::new(kind, self.shape.width, self.shape.eps), &[x, scale])?;
        self.biased(normed, name)
    }
}
