//! Lowering a graph to operators, for one shape of run.
//!
//! Matmuls and attention work in F16, and so does what lies between two of them. Sums, and with them the residual
//! stream, are F32. A value is cast when an operator first needs it in the other type.

mod arena;
mod arithmetic;
mod attention;
mod matmul;
mod norm;
mod rope;
mod rows;

use std::ops::Range;

use tensor_ir::op::{Function, NormKind, Pairing};
use tensor_ir::{DType, Error, Graph, Node, Op, Result, Value};

use self::arena::{Arena, padded};
use crate::acl::Call;
use crate::run::Model;
use crate::run::shape::Shape;
use crate::run::tables::Table;
use crate::view::{Element, Place, View};
use crate::weights::is_on_host;

pub(crate) struct Plan {
    pub(crate) calls: Vec<Call>,
    /// Each table with its place in the upload.
    pub(crate) tables: Vec<(Table, Range<usize>)>,
    /// Each output's start in the arena, and its place in the download.
    pub(crate) outputs: Vec<(usize, Range<usize>)>,
    pub(crate) table_bytes: usize,
    pub(crate) arena_bytes: usize,
    pub(crate) download_bytes: usize,
}

/// No op that gives ids is accepted, so the host has them all.
pub(crate) fn supports(graph: &Graph, node: &Node) -> Result<()> {
    use Function::*;
    let operand = |index: usize| graph.node(node.operands[index]);
    let is_known = |function| matches!(function, Silu | Gelu | GeluTanh | Sigmoid | Tanh | Softplus);
    let reason = match node.op {
        Op::StoreKv(_) | Op::Attention(_) => {
            let mut pools = node.operands.iter().map(|&pool| graph.ty(pool).dtype);
            pools.any(DType::is_quantized).then_some("its attention takes only an F16 cache")
        }
        Op::Angles(_) => {
            let is_hosts = operand(1).op == Op::Input || (operand(1).op == Op::Weight && is_on_host(operand(1).ty));
            (!is_hosts).then_some("the frequencies must be an input or a short weight")
        }
        Op::Activate(op) if is_known(op.function) => None,
        Op::Gated(op) if is_known(op.function) => None,
        Op::Norm(op) if matches!(op.kind, NormKind::Rms | NormKind::Layer | NormKind::L2) => None,
        Op::Rope(op) if matches!(op.pairing, Pairing::Halves | Pairing::Adjacent) => None,
        Op::Input | Op::Weight | Op::State | Op::Gather | Op::MatMul | Op::Add | Op::Mul | Op::Scale(_) => None,
        Op::ClampedSwiglu(_) | Op::Slice(_) | Op::Transpose(_) | Op::Hadamard(_) => None,
        Op::ExpertMatMul(_) | Op::TopK(_) | Op::MixExperts(_) => Some("it doesn't run experts"),
        Op::CausalConv | Op::DeltaNet(_) => Some("it doesn't run recurrent layers"),
        _ => Some("it doesn't know this op"),
    };
    reason.map_or(Ok(()), |reason| Err(Error::unsupported(reason)))
}

pub(crate) fn lower(model: &Model, shape: &Shape) -> Plan {
    let graph = &model.graph;
    let mut last_uses = vec![0; graph.nodes().len()];
    for (value, node) in graph.nodes() {
        node.operands.iter().for_each(|operand| last_uses[operand.index()] = value.index());
    }
    graph.outputs().iter().for_each(|output| last_uses[output.index()] = usize::MAX);
    let held = vec![Vec::new(); last_uses.len()];
    let (calls, tables, turns) = (Vec::new(), Vec::new(), Vec::new());
    let mut lowering = Lowering { model, shape, calls, tables, arena: Arena::default(), held, last_uses, turns };

    let is_computed = |(_, node): &(Value, &Node)| !node.operands.is_empty() && shape.rows(node.ty.rows) > 0;
    let mut nodes = graph.nodes().filter(is_computed).peekable();
    while let Some((value, node)) = nodes.next() {
        lowering.arena.advance(value.index());
        match nodes.next_if(|(_, next)| lowering.is_norm_of_sum(value, next)) {
            Some((normed, _)) => lowering.add_and_norm(value, normed),
            None => lowering.node(value, node),
        }
    }
    lowering.finish()
}

struct Lowering<'a> {
    model: &'a Model,
    shape: &'a Shape,
    calls: Vec<Call>,
    tables: Vec<(Table, Range<usize>)>,
    arena: Arena,
    /// Each value as `[rows, cols]`: as it was computed, and perhaps in the other type too.
    held: Vec<Vec<View>>,
    last_uses: Vec<usize>,
    turns: Vec<(rope::Turn, Vec<View>)>,
}

impl Lowering<'_> {
    fn node(&mut self, value: Value, node: &Node) {
        let result = match (node.op, &node.operands[..]) {
            (Op::Gather, &[table, ids]) => self.gather(table, ids),
            (Op::MatMul, &[x, matrix]) => self.matmul(x, matrix),
            (Op::Add | Op::Mul, &[a, b]) => self.broadcast(node.op, a, b),
            (Op::Norm(op), &[x, ref scale @ ..]) => self.norm(op, x, scale.first().copied()),
            (Op::Scale(op), &[x]) => self.on_floats(x, |this, x| this.scale(x, op.factor)),
            (Op::Activate(op), &[x]) => self.on_floats(x, |this, x| this.activate(op.function, x)),
            (Op::Gated(op), &[gate, up]) => self.gated(op.function, gate, up),
            (Op::ClampedSwiglu(op), &[gate, up]) => self.clamped_swiglu(op, gate, up),
            (Op::Angles(op), &[positions, frequencies]) => {
                let table = Table::Angles { positions, frequencies, magnitude: op.magnitude };
                self.table(table, Element::F32, &self.dims(value))
            }
            (Op::Rope(op), &[x, angles]) => self.rope(op, x, angles),
            (Op::StoreKv(_), &[key_pool, value_pool, keys, values, slots]) => {
                self.store(key_pool, keys, slots);
                return self.store(value_pool, values, slots);
            }
            (Op::Attention(op), _) => self.attention(op, node),
            (Op::Slice(op), &[x]) => self.slice(op, x),
            (Op::Transpose(op), &[x]) => self.transpose(op, x),
            (Op::Hadamard(op), &[x]) => self.on_floats(x, |this, x| this.hadamard(op.block, x)),
            _ => unreachable!("{} was declined", node.op.name()),
        };
        self.hold(value, &result);
    }

    fn finish(mut self) -> Plan {
        let (mut outputs, mut download_bytes) = (Vec::new(), 0);
        for &output in self.model.graph.outputs() {
            let (mut start, bytes) = (0, Element::F32.bytes(self.dims(output).iter().product()));
            if bytes > 0 {
                let view = self.get(output, Element::F32);
                start = if view.place == Place::Arena { view.start } else { self.copy(&view).start };
            }
            outputs.push((start, download_bytes..download_bytes + bytes));
            download_bytes += bytes.next_multiple_of(64);
        }
        let (table_bytes, arena_bytes) = (self.table_bytes(), self.arena.bytes());
        Plan { calls: self.calls, tables: self.tables, outputs, table_bytes, arena_bytes, download_bytes }
    }

    fn dims(&self, value: Value) -> [usize; 2] {
        let ty = self.model.graph.ty(value);
        [self.shape.rows(ty.rows), ty.cols]
    }

    /// Makes a dense view one of a value's forms, which lasts as long as the value is needed.
    fn hold(&mut self, value: Value, view: &View) -> View {
        let view = view.reshaped(&self.dims(value));
        self.arena.keep(&view, self.last_uses[value.index()]);
        self.held[value.index()].push(view.clone());
        view
    }

    /// A value in the type in which it was computed or given.
    fn native(&mut self, value: Value) -> View {
        if let Some(view) = self.held[value.index()].first() {
            return view.clone();
        }
        let (node, dims) = (self.model.graph.node(value), self.dims(value));
        let element = if node.ty.dtype == DType::I32 { Element::I32 } else { Element::F32 };
        let view = match node.op {
            Op::Input => self.table(Table::Input(value), element, &dims),
            _ if self.layout(value).element == element => View::new(self.place(value), 0, element, &dims),
            // It was uploaded as a matrix.
            _ => self.look_up(value, None),
        };
        self.hold(value, &view)
    }

    fn get(&mut self, value: Value, element: Element) -> View {
        let native = self.native(value);
        self.held[value.index()].iter().find(|view| view.element == element).cloned().unwrap_or_else(|| {
            let cast = self.cast(&native, element);
            self.hold(value, &cast)
        })
    }

    fn on_floats(&mut self, x: Value, apply: impl FnOnce(&mut Self, &View) -> View) -> View {
        let x = self.get(x, Element::F32);
        apply(self, &x)
    }

    fn place(&self, tensor: Value) -> Place {
        Place::Tensor(self.model.place(tensor))
    }

    fn table(&mut self, table: Table, element: Element, dims: &[usize]) -> View {
        let start = self.tables.iter().find(|(known, _)| *known == table).map(|(_, range)| range.start);
        let start = start.unwrap_or_else(|| {
            let start = self.table_bytes();
            self.tables.push((table, start..start + element.bytes(dims.iter().product())));
            start
        });
        View::new(Place::Tables, start, element, dims)
    }

    fn constant(&mut self, values: impl IntoIterator<Item = f32>, dims: &[usize]) -> View {
        self.table(Table::Constant(values.into_iter().map(f32::to_bits).collect()), Element::F32, dims)
    }

    fn table_bytes(&self) -> usize {
        self.tables.last().map_or(0, |(_, range)| range.start + padded(range.len()))
    }
}
