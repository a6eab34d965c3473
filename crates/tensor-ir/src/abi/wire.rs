//! Graphs and tensor specs, to and from their C form.

use super::word::Word;
use super::{MAX_OPERANDS, Span};
use crate::error::ensure;
use crate::{DType, Dim, Error, Graph, Node, Op, Result, TensorSpec, Type, Usage, Value};

/// Owns the arrays that a [`super::Graph`] points to.
pub(crate) struct EncodedGraph {
    symbols: Vec<u32>,
    nodes: Vec<super::Node>,
    outputs: Vec<u32>,
}

impl EncodedGraph {
    pub(crate) fn new(graph: &Graph) -> Self {
        Self {
            symbols: graph.symbols().iter().map(|symbol| symbol.bound.to_word()).collect(),
            nodes: graph.nodes().map(|(_, node)| encode_node(node)).collect(),
            outputs: graph.outputs().iter().map(|value| value.0.to_word()).collect(),
        }
    }

    pub(crate) fn view(&self) -> super::Graph {
        super::Graph {
            size: size_of::<super::Graph>() as u32,
            symbols: Span::of(&self.symbols),
            nodes: Span::of(&self.nodes),
            outputs: Span::of(&self.outputs),
        }
    }
}

fn encode_node(node: &Node) -> super::Node {
    let (op, attributes) = node.op.encode();
    let mut operands = [0; MAX_OPERANDS];
    for (word, operand) in operands.iter_mut().zip(&node.operands) {
        *word = operand.0.to_word();
    }
    let symbol = match node.ty.rows {
        Dim::Fixed(_) => 0,
        Dim::Symbol(symbol) => symbol.index + 1,
    };
    super::Node {
        op,
        attributes,
        operand_count: node.operands.len().to_word(),
        operands,
        dtype: node.ty.dtype.id(),
        symbol: symbol.to_word(),
        rows: node.ty.rows.bound().to_word(),
        cols: node.ty.cols.to_word(),
    }
}

/// Builds the graph again, node by node, so that it passes this side's checks too.
///
/// # Safety
/// The spans in `raw` are valid.
pub(super) unsafe fn decode_graph(raw: &super::Graph) -> Result<Graph> {
    // SAFETY: the caller's promise.
    let (symbols, nodes, outputs) = unsafe { (raw.symbols.items(), raw.nodes.items(), raw.outputs.items()) };
    let mut graph = Graph::new();
    for &bound in symbols {
        graph.symbol(bound as usize)?;
    }
    for node in nodes {
        decode_node(&mut graph, node)?;
    }
    for &index in outputs {
        graph.output(Value(index as usize))?;
    }
    Ok(graph)
}

fn decode_node(graph: &mut Graph, node: &super::Node) -> Result<Value> {
    let op = Op::decode(node.op, node.attributes).ok_or_else(|| too_new(format!("op {}", node.op)))?;
    let (dtype, rows, cols) = (decode_dtype(node.dtype)?, node.rows as usize, node.cols as usize);
    match op {
        Op::Input if node.symbol > 0 => {
            let symbol = graph.symbols().get(node.symbol as usize - 1).copied();
            graph.input(dtype, symbol.ok_or_else(|| Error::invalid("an input names no symbol"))?, cols)
        }
        Op::Input => graph.input(dtype, rows, cols),
        Op::Weight => graph.weight(dtype, rows, cols),
        Op::State => graph.state(dtype, rows, cols),
        _ => {
            let count = node.operand_count as usize;
            ensure!(count <= MAX_OPERANDS, "a node has {count} operands");
            graph.add(op, &node.operands.map(|index| Value(index as usize))[..count])
        }
    }
}

pub(crate) fn encode_spec(spec: &TensorSpec) -> super::Spec {
    super::Spec {
        size: size_of::<super::Spec>() as u32,
        dtype: spec.ty.dtype.id(),
        rows: spec.ty.rows.bound().to_word(),
        cols: spec.ty.cols.to_word(),
        matrices: if let Usage::Matrices(count) = spec.usage { count.to_word() } else { 0 },
    }
}

/// `otherwise` is the usage of a tensor that holds no matrices.
pub(super) fn decode_spec(raw: &super::Spec, otherwise: Usage) -> Result<TensorSpec> {
    let ty = Type::new(decode_dtype(raw.dtype)?, raw.rows as usize, raw.cols as usize);
    Ok(TensorSpec { ty, usage: if raw.matrices > 0 { Usage::Matrices(raw.matrices as usize) } else { otherwise } })
}

fn decode_dtype(id: u32) -> Result<DType> {
    DType::from_id(id).ok_or_else(|| too_new(format!("type {id}")))
}

fn too_new(what: String) -> Error {
    Error::unsupported(format!("{what} is newer than this plugin; update the plugin"))
}
