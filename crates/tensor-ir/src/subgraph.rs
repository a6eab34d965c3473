//! A part of a graph, as a graph of its own.

use std::collections::{HashMap, HashSet};

use crate::{DType, Error, Graph, Op, Result, TensorSpec, Value};

/// Some nodes of a graph, copied into one that can be compiled alone.
///
/// It has all the symbols of the whole graph. The weights and states that its nodes read stay weights and states, and
/// every other value from outside becomes an input. A value of the whole graph is called *original* here, and its copy
/// *local*.
#[derive(Clone, Debug)]
pub struct Subgraph {
    graph: Graph,
    /// The original of each local value, in the order of the nodes.
    originals: Vec<Value>,
    locals: HashMap<Value, Value>,
}

impl Subgraph {
    /// Copies these computed nodes, in this order. None of them is an output until [`Subgraph::output`] makes it one.
    ///
    /// # Panics
    /// If `whole` has no such node.
    pub fn new(whole: &Graph, nodes: &[Value]) -> Result<Self> {
        Self::with_weight_types(whole, nodes, |weight| whole.ty(weight).dtype)
    }

    /// Like [`Subgraph::new`], but `weight_type` gives each original weight's element type.
    pub fn with_weight_types(whole: &Graph, nodes: &[Value], weight_type: impl Fn(Value) -> DType) -> Result<Self> {
        let mut part = Self { graph: Graph::with_symbols_of(whole), originals: Vec::new(), locals: HashMap::new() };
        for &value in nodes {
            let node = whole.node(value);
            let mut operands = Vec::new();
            for &operand in &node.operands {
                let local = match part.local(operand) {
                    Some(local) => local,
                    None => part.import(whole, operand, &weight_type)?,
                };
                operands.push(local);
            }
            let local = part.graph.add(node.op, &operands)?;
            part.record(value, local);
        }
        Ok(part)
    }

    /// Cuts a graph into parts that run one after another. Each of `parts` lists computed nodes.
    ///
    /// A part outputs what later parts read and what the whole graph outputs, under the same names. Every input of the
    /// whole graph is an input of some part, even if no node reads it.
    ///
    /// # Panics
    /// If `whole` has no such node.
    pub fn partition(whole: &Graph, parts: &[Vec<Value>]) -> Result<Vec<Self>> {
        let mut subgraphs = parts.iter().map(|nodes| Self::new(whole, nodes)).collect::<Result<Vec<_>>>()?;
        let imported: HashSet<Value> = subgraphs.iter().flat_map(Self::inputs).map(|(original, _)| original).collect();
        for (subgraph, nodes) in subgraphs.iter_mut().zip(parts) {
            for value in nodes {
                if imported.contains(value) || whole.outputs().contains(value) {
                    subgraph.output(*value)?;
                }
            }
            for (name, value) in whole.named_outputs().filter(|(_, value)| nodes.contains(value)) {
                subgraph.graph.named_output(name, subgraph.locals[&value])?;
            }
        }
        if let Some(first) = subgraphs.first_mut() {
            for unread in whole.inputs().filter(|input| !imported.contains(input)) {
                first.import(whole, unread, |weight| whole.ty(weight).dtype)?;
            }
        }
        Ok(subgraphs)
    }

    /// Makes one of the copied nodes readable after each run.
    pub fn output(&mut self, original: Value) -> Result<()> {
        match self.local(original) {
            Some(local) => self.graph.output(local),
            None => Err(Error::invalid(format!("value {} isn't in this part of the graph", original.index()))),
        }
    }

    /// The graph to compile.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The copy of an original value, if this part computes or reads it.
    pub fn local(&self, original: Value) -> Option<Value> {
        self.locals.get(&original).copied()
    }

    /// The value that a local one is a copy of.
    ///
    /// # Panics
    /// If this part has no such value.
    pub fn original(&self, local: Value) -> Value {
        self.originals[local.index()]
    }

    /// Each input, as its original and its local value.
    pub fn inputs(&self) -> impl Iterator<Item = (Value, Value)> {
        self.graph.inputs().map(|local| (self.original(local), local))
    }

    /// Each output, as its original and its local value.
    pub fn outputs(&self) -> impl Iterator<Item = (Value, Value)> {
        self.graph.outputs().iter().map(|&local| (self.original(local), local))
    }

    /// The original of each weight and state, in the order in which compiling takes their tensors.
    pub fn tensors(&self) -> impl Iterator<Item = (Value, TensorSpec)> {
        self.graph.tensors().map(|(local, spec)| (self.original(local), spec))
    }

    fn import(&mut self, whole: &Graph, original: Value, weight_type: impl Fn(Value) -> DType) -> Result<Value> {
        let mut node = whole.node(original).clone();
        if node.op == Op::Weight {
            node.ty.dtype = weight_type(original);
        }
        let local = self.graph.stand_in(&node)?;
        self.record(original, local);
        Ok(local)
    }

    fn record(&mut self, original: Value, local: Value) {
        self.originals.push(original);
        self.locals.insert(original, local);
    }
}
