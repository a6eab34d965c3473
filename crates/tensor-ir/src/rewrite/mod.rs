//! Rewriting composite ops into simpler ones, for a device that lacks them.
//!
//! An op is *composite* if [`rules`] has a rule for it, and *primitive* otherwise. A rule may use other composite ops,
//! which are rewritten in their turn where the device lacks them too.

mod rules;

use crate::{Bytes, DType, Error, ErrorKind, Graph, Op, Result, Type, Value, op};

/// Fails unless a device can itself run an op on these operands of this graph.
pub(crate) type Verdict<'a> = &'a dyn Fn(&Graph, Op, &[Value]) -> Result<()>;

/// A graph with the same symbols, inputs and outputs as another, each in the same order.
pub(crate) struct Rewritten {
    pub(crate) graph: Graph,
    /// The weights that rules have added. The graph's other tensors are the original's, in the same order.
    pub(crate) constants: Vec<Constant>,
}

/// An F32 weight that a rule has added. Its numbers are computed only for a device that needs them.
pub(crate) struct Constant {
    pub(crate) value: Value,
    entry: Box<dyn Fn(usize, usize) -> f32>,
}

impl Constant {
    pub(crate) fn bytes(&self, ty: Type) -> Bytes {
        let entry = |index| (self.entry)(index / ty.cols, index % ty.cols);
        Bytes::from_f32(&(0..ty.rows.bound() * ty.cols).map(entry).collect::<Vec<_>>())
    }
}

/// Fails with the device's own reason, unless it can run the node either as it is or rewritten.
pub(crate) fn check(graph: &Graph, value: Value, verdict: Verdict<'_>) -> Result<()> {
    let node = graph.node(value);
    let (scratch, operands) = graph.isolate(&node.operands)?;
    Rewriter::new(scratch, verdict).add(node.op, &operands).map(drop)
}

/// Rewrites each node that the device can run only so. What it can't run at all is left for compiling to refuse.
pub(crate) fn rewrite(graph: &Graph, verdict: Verdict<'_>) -> Result<Rewritten> {
    let mut rewriter = Rewriter::new(Graph::with_symbols_of(graph), verdict);
    let mut copies: Vec<Value> = Vec::with_capacity(graph.nodes().len());
    for (value, node) in graph.nodes() {
        let operands: Vec<Value> = node.operands.iter().map(|operand| copies[operand.index()]).collect();
        let is_composite = rules::rule(node.op).is_some();
        let copy = if operands.is_empty() {
            rewriter.graph.stand_in(node)?
        } else if is_composite && check(graph, value, verdict).is_ok() {
            rewriter.add(node.op, &operands)?
        } else {
            rewriter.graph.add(node.op, &operands)?
        };
        copies.push(copy);
    }
    for output in graph.outputs() {
        rewriter.graph.output(copies[output.index()])?;
    }
    Ok(Rewritten { graph: rewriter.graph, constants: rewriter.constants })
}

/// The type of what a composite op's rule gives. Each op in the rule checks its operands, so this checks them too.
pub(crate) fn result_type(graph: &Graph, op: Op, operands: &[Value]) -> Result<Type> {
    let rule = rules::rule(op).ok_or_else(|| wrong_count(operands))?;
    let (scratch, operands) = graph.isolate(operands)?;
    let mut rewriter = Rewriter::new(scratch, &|_, _, _| Ok(()));
    let result = rule(&mut rewriter, &operands)?;
    Ok(rewriter.graph.ty(result))
}

fn wrong_count(operands: &[Value]) -> Error {
    Error::invalid(format!("it can't be added with {} operands", operands.len()))
}

/// What a rule adds its nodes through.
struct Rewriter<'a> {
    graph: Graph,
    constants: Vec<Constant>,
    verdict: Verdict<'a>,
    /// The ops whose rules are being applied. Two ops may each have a rule that uses the other, so that a device needs
    /// only one of them, and this ends the search on a device that has neither.
    in_progress: Vec<&'static str>,
}

impl<'a> Rewriter<'a> {
    fn new(graph: Graph, verdict: Verdict<'a>) -> Self {
        Self { graph, constants: Vec::new(), verdict, in_progress: Vec::new() }
    }

    /// Adds the op if the device has it, and otherwise what its rule makes of it.
    fn add(&mut self, op: impl Into<Op>, operands: &[Value]) -> Result<Value> {
        let op = op.into();
        let Err(refusal) = (self.verdict)(&self.graph, op, operands) else {
            return self.graph.add(op, operands);
        };
        let may_rewrite = refusal.kind() == ErrorKind::Unsupported && !self.in_progress.contains(&op.name());
        let Some(rule) = rules::rule(op).filter(|_| may_rewrite) else {
            return Err(refusal);
        };
        self.in_progress.push(op.name());
        let result = rule(self, operands);
        self.in_progress.pop();
        result.map_err(|failure| if failure.kind() == ErrorKind::Unsupported { refusal } else { failure })
    }

    /// Adds an F32 weight, in which `entry` gives the number at each row and column.
    fn constant(&mut self, rows: usize, cols: usize, entry: impl Fn(usize, usize) -> f32 + 'static) -> Result<Value> {
        let value = self.graph.weight(DType::F32, rows, cols)?;
        self.constants.push(Constant { value, entry: Box::new(entry) });
        Ok(value)
    }

    fn ty(&self, value: Value) -> Type {
        self.graph.ty(value)
    }

    /// Adds a slice with `count` columns of `x`, starting at `first`.
    fn columns(&mut self, x: Value, first: usize, count: usize) -> Result<Value> {
        self.add(op::Slice::new(self.ty(x).cols, first, count), &[x])
    }
}
