//! Cutting a graph into splits: runs of nodes on one device, each a graph of its own.

use std::collections::HashMap;

use tensor_ir::{Graph, Op, Result, Value};

/// The device of each computed node, in the graph's order.
pub(super) type Assignment = Vec<(Value, usize)>;

pub(super) struct Split {
    pub(super) device: usize,
    pub(super) graph: Graph,
    /// The whole graph's value for each of this graph's.
    pub(super) originals: Vec<Value>,
    locals: HashMap<Value, Value>,
}

/// What one split reads from the host or from an earlier split becomes its input.
pub(super) fn cut(whole: &Graph, assignment: &Assignment) -> Result<Vec<Split>> {
    let mut splits: Vec<Split> = Vec::new();
    let mut makers: HashMap<Value, usize> = HashMap::new();
    for nodes in assignment.chunk_by(|a, b| a.1 == b.1) {
        let mut split = Split::new(whole, nodes[0].1)?;
        for &(value, _) in nodes {
            let node = whole.node(value);
            let operands = node.operands.iter().map(|&operand| split.import(whole, operand));
            let operands = operands.collect::<Result<Vec<_>>>()?;
            let local = split.graph.add(node.op, &operands)?;
            split.record(value, local);
            makers.insert(value, splits.len());
        }
        splits.push(split);
    }

    let taken: Vec<Value> = splits.iter().flat_map(|split| split.inputs().map(|(value, _)| value)).collect();
    for value in whole.outputs().iter().chain(&taken) {
        if let Some(&maker) = makers.get(value) {
            let Split { graph, locals, .. } = &mut splits[maker];
            graph.output(locals[value])?;
        }
    }
    // The host may fill an input that no node reads.
    if let Some(first) = splits.first_mut() {
        whole
            .inputs()
            .filter(|input| !taken.contains(input))
            .try_for_each(|input| first.import(whole, input).map(drop))?;
    }
    Ok(splits)
}

impl Split {
    fn new(whole: &Graph, device: usize) -> Result<Self> {
        let mut graph = Graph::new();
        whole.symbols().iter().try_for_each(|symbol| graph.symbol(symbol.bound()).map(drop))?;
        Ok(Self { device, graph, originals: Vec::new(), locals: HashMap::new() })
    }

    /// Each input, as a value of the whole graph and of this one.
    pub(super) fn inputs(&self) -> impl Iterator<Item = (Value, Value)> {
        self.graph.inputs().map(|local| (self.originals[local.index()], local))
    }

    /// Likewise each output.
    pub(super) fn outputs(&self) -> impl Iterator<Item = (Value, Value)> {
        self.graph.outputs().iter().map(|&local| (self.originals[local.index()], local))
    }

    fn import(&mut self, whole: &Graph, value: Value) -> Result<Value> {
        if let Some(&local) = self.locals.get(&value) {
            return Ok(local);
        }
        let ty = whole.ty(value);
        let local = match whole.node(value).op {
            Op::Weight => self.graph.weight(ty.dtype, ty.rows.bound(), ty.cols),
            Op::State => self.graph.state(ty.dtype, ty.rows.bound(), ty.cols),
            _ => self.graph.input(ty.dtype, ty.rows, ty.cols),
        }?;
        self.record(value, local);
        Ok(local)
    }

    fn record(&mut self, value: Value, local: Value) {
        self.originals.push(value);
        self.locals.insert(value, local);
    }
}
