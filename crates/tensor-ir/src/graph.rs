//! The graph: a list of nodes, each checked as it is added.

use crate::error::ensure;
use crate::{DType, Dim, Error, Op, Result, Symbol, TensorSpec, Type, Usage, infer};

/// The most rows or columns of a value, so that an id can name any of them.
const MAX_EXTENT: usize = i32::MAX as usize;

/// The result of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub(crate) usize);

impl Value {
    /// Its node's place in the graph.
    pub fn index(self) -> usize {
        self.0
    }
}

/// An op with its operands and its result's type.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Node {
    /// What it computes.
    pub op: Op,
    /// Earlier values.
    pub operands: Vec<Value>,
    /// The result's type. It has no columns if the op only changes a state.
    pub ty: Type,
}

/// Nodes that take effect in the order in which they were added. A graph is always valid: each method refuses what
/// would break an op's rules.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Graph {
    symbols: Vec<Symbol>,
    nodes: Vec<Node>,
    /// For each node that is a weight or a state, its usage so far.
    usages: Vec<Option<Usage>>,
    outputs: Vec<Value>,
    /// The names of outputs, which only the host knows.
    names: Vec<(String, Value)>,
}

impl Graph {
    /// A graph with nothing in it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a row count that each run sets, from zero to `bound`.
    pub fn symbol(&mut self, bound: usize) -> Result<Symbol> {
        ensure!((1..=MAX_EXTENT).contains(&bound), "a symbol's bound must be from 1 to {MAX_EXTENT}, not {bound}");
        let symbol = Symbol { index: self.symbols.len(), bound };
        self.symbols.push(symbol);
        Ok(symbol)
    }

    /// Adds an F32 or I32 value that the host fills before each run.
    pub fn input(&mut self, dtype: DType, rows: impl Into<Dim>, cols: usize) -> Result<Value> {
        ensure!(matches!(dtype, DType::F32 | DType::I32), "an input must be F32 or I32, not {dtype}");
        self.leaf(Op::Input, Type::new(dtype, rows, cols), None)
    }

    /// Adds a constant tensor. Its bytes go to the device, not into the graph.
    pub fn weight(&mut self, dtype: DType, rows: usize, cols: usize) -> Result<Value> {
        self.leaf(Op::Weight, Type::new(dtype, rows, cols), Some(Usage::Plain))
    }

    /// Adds a tensor that keeps what runs store in it: a pool of KV pages, or recurrent states.
    pub fn state(&mut self, dtype: DType, rows: usize, cols: usize) -> Result<Value> {
        self.leaf(Op::State, Type::new(dtype, rows, cols), Some(Usage::State))
    }

    /// Adds an op. [`crate::op`] lists each one's operands.
    pub fn add(&mut self, op: impl Into<Op>, operands: &[Value]) -> Result<Value> {
        let op = op.into();
        let nodes = operands.iter().map(|&value| self.checked(value)).collect::<Result<Vec<_>>>()?;
        let ty = infer::result_type(self, op, operands).map_err(|error| {
            let types: Vec<String> = nodes.iter().map(|node| node.ty.to_string()).collect();
            Error::invalid(format!("{} of {}: {error}", op.name(), types.join(", ")))
        })?;
        self.check_size(ty)?;
        match op {
            Op::MatMul => self.use_as_matrices(operands[1], 1)?,
            Op::ExpertMatMul(op) => self.use_as_matrices(operands[1], op.experts)?,
            _ => {}
        }
        Ok(self.push(Node { op, operands: operands.to_vec(), ty }, None))
    }

    /// Makes a computed value readable after each run.
    pub fn output(&mut self, value: Value) -> Result<()> {
        let node = self.checked(value)?;
        ensure!(!node.operands.is_empty() && node.ty.cols > 0, "{} has no result to output", node.op.name());
        if !self.outputs.contains(&value) {
            self.outputs.push(value);
        }
        Ok(())
    }

    /// Like [`Graph::output`], but [`Graph::find_output`] also finds the value by this name. A value may have several.
    pub fn named_output(&mut self, name: &str, value: Value) -> Result<()> {
        ensure!(self.find_output(name).is_none(), "there is already an output named {name}");
        self.output(value)?;
        self.names.push((name.to_owned(), value));
        Ok(())
    }

    /// The output with this name.
    pub fn find_output(&self, name: &str) -> Option<Value> {
        self.named_outputs().find(|&(other, _)| other == name).map(|(_, value)| value)
    }

    /// Each name with its output, in the order in which they were given.
    pub fn named_outputs(&self) -> impl Iterator<Item = (&str, Value)> {
        self.names.iter().map(|(name, value)| (name.as_str(), *value))
    }

    /// A value's node.
    ///
    /// # Panics
    /// If this graph has no such value.
    pub fn node(&self, value: Value) -> &Node {
        &self.nodes[value.0]
    }

    /// A value's type.
    ///
    /// # Panics
    /// If this graph has no such value.
    pub fn ty(&self, value: Value) -> Type {
        self.node(value).ty
    }

    /// Every node, in order.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = (Value, &Node)> {
        self.nodes.iter().enumerate().map(|(index, node)| (Value(index), node))
    }

    /// The symbols, in order.
    pub fn symbols(&self) -> &[Symbol] {
        &self.symbols
    }

    /// The inputs, in order.
    pub fn inputs(&self) -> impl Iterator<Item = Value> {
        self.nodes().filter(|(_, node)| node.op == Op::Input).map(|(value, _)| value)
    }

    /// The outputs, in the order in which they were marked.
    pub fn outputs(&self) -> &[Value] {
        &self.outputs
    }

    /// The weights and states, in the order in which compiling takes their tensors.
    pub fn tensors(&self) -> impl Iterator<Item = (Value, TensorSpec)> {
        let spec = |((value, node), usage): ((Value, &Node), &Option<Usage>)| {
            Some((value, TensorSpec { ty: node.ty, usage: (*usage)? }))
        };
        self.nodes().zip(&self.usages).filter_map(spec)
    }

    /// A graph with no nodes, in which the other graph's symbols are valid.
    pub(crate) fn with_symbols_of(other: &Self) -> Self {
        Self { symbols: other.symbols.clone(), ..Self::default() }
    }

    /// Adds a leaf with the type of another graph's node: a weight or a state if the node is one, or else an input.
    pub(crate) fn stand_in(&mut self, node: &Node) -> Result<Value> {
        let Type { dtype, rows, cols } = node.ty;
        match node.op {
            Op::Weight => self.weight(dtype, rows.bound(), cols),
            Op::State => self.state(dtype, rows.bound(), cols),
            _ => self.input(dtype, rows, cols),
        }
    }

    /// A graph of nothing but a stand-in for each of these values, on which an op can be tried out.
    pub(crate) fn isolate(&self, values: &[Value]) -> Result<(Self, Vec<Value>)> {
        let mut graph = Self::with_symbols_of(self);
        let stand_ins = values.iter().map(|&value| graph.stand_in(self.node(value))).collect::<Result<_>>()?;
        Ok((graph, stand_ins))
    }

    fn checked(&self, value: Value) -> Result<&Node> {
        self.nodes.get(value.0).ok_or_else(|| Error::invalid(format!("value {} is from another graph", value.0)))
    }

    fn leaf(&mut self, op: Op, ty: Type, usage: Option<Usage>) -> Result<Value> {
        ensure!(ty.rows.bound() > 0 && ty.cols > 0, "{ty} is empty");
        if let Dim::Symbol(symbol) = ty.rows {
            ensure!(self.symbols.get(symbol.index) == Some(&symbol), "the symbol of {ty} is from another graph");
        }
        self.check_size(ty)?;
        Ok(self.push(Node { op, operands: Vec::new(), ty }, usage))
    }

    fn check_size(&self, ty: Type) -> Result<()> {
        let (rows, block) = (ty.rows.bound(), ty.dtype.block_len());
        ensure!(ty.cols.is_multiple_of(block), "the rows of {ty} are no whole number of blocks of {block}");
        let bytes = ty.dtype.bytes_for(ty.cols).and_then(|row| row.checked_mul(rows));
        let fits = rows.max(ty.cols) <= MAX_EXTENT && bytes.is_some_and(|bytes| isize::try_from(bytes).is_ok());
        ensure!(fits, "{ty} is too large");
        Ok(())
    }

    fn use_as_matrices(&mut self, weight: Value, count: usize) -> Result<()> {
        let usage = &mut self.usages[weight.0];
        let agrees = [Some(Usage::Plain), Some(Usage::Matrices(count))].contains(usage);
        ensure!(agrees, "a weight can't be split into matrices in two ways");
        *usage = Some(Usage::Matrices(count));
        Ok(())
    }

    fn push(&mut self, node: Node, usage: Option<Usage>) -> Value {
        self.nodes.push(node);
        self.usages.push(usage);
        Value(self.nodes.len() - 1)
    }
}
