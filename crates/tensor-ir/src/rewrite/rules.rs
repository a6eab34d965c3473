//! Each composite op in terms of simpler ones.
//!
//! A new composite op needs only its definition in [`crate::op`] and its rule here, which also gives its result's type.
//! A rule that uses only ops which a released plugin has lets that plugin run the new op.

use super::{Rewriter, wrong_count};
use crate::error::ensure;
use crate::op::{self, Function, Gating, Pairing};
use crate::{Op, Result, Value};

/// Adds the nodes that compute an op from its operands. It returns a node that it has added, never an operand.
pub(super) type Rule = Box<dyn Fn(&mut Rewriter<'_>, &[Value]) -> Result<Value>>;

pub(super) fn rule(op: Op) -> Option<Rule> {
    Some(match op {
        Op::Gated(op) => bind(op, gated),
        Op::ClampedSwiglu(op) => bind(op, clamped_swiglu),
        Op::Rope(op) => bind(op, rope),
        Op::MixExperts(op) => bind(op, mix_experts),
        Op::RoutingWeights(op) => bind(op, routing_weights),
        Op::WeightedSum => bind((), weighted_sum),
        _ => return None,
    })
}

/// Gives a function an op's attributes, and checks the number of its operands.
fn bind<A: Copy + 'static, const N: usize>(
    attributes: A,
    function: fn(&mut Rewriter<'_>, A, [Value; N]) -> Result<Value>,
) -> Rule {
    Box::new(move |graph, operands| {
        let operands = operands.try_into().map_err(|_| wrong_count(operands))?;
        function(graph, attributes, operands)
    })
}

fn gated(graph: &mut Rewriter<'_>, op: op::Gated, [gate, up]: [Value; 2]) -> Result<Value> {
    let gate = graph.add(op::Activate::new(op.function), &[gate])?;
    graph.add(Op::Mul, &[gate, up])
}

fn clamped_swiglu(graph: &mut Rewriter<'_>, op: op::ClampedSwiglu, [gate, up]: [Value; 2]) -> Result<Value> {
    let gate = graph.add(op::Clamp::new(f32::MIN, op.limit), &[gate])?;
    let steeper = graph.add(op::Scale::new(op.alpha), &[gate])?;
    let sigmoid = graph.add(op::Activate::new(Function::Sigmoid), &[steeper])?;
    let gate = graph.add(Op::Mul, &[gate, sigmoid])?;

    let one = graph.constant(1, 1, |_, _| 1.0)?;
    let up = graph.add(op::Clamp::new(-op.limit, op.limit), &[up])?;
    let up = graph.add(Op::Add, &[up, one])?;
    graph.add(Op::Mul, &[gate, up])
}

/// Works on rows that are transposed to `[head_dim][heads]`, where one angle meets a run of neighbouring values.
fn rope(graph: &mut Rewriter<'_>, op: op::Rope, [x, angles]: [Value; 2]) -> Result<Value> {
    let cols = graph.ty(x).cols;
    let heads = cols / op.head_dim;
    let pairs = graph.ty(angles).cols / 2;
    let rotated_cols = 2 * pairs * heads;
    let cos = graph.columns(angles, 0, pairs)?;
    let sin = graph.columns(angles, pairs, pairs)?;

    let x = graph.add(op::Transpose::new(heads, 1), &[x])?;
    let rotating = graph.columns(x, 0, rotated_cols)?;
    // The distance between the two values of a pair, in columns.
    let gap = match op.pairing {
        Pairing::Halves => pairs * heads,
        Pairing::Adjacent => heads,
    };
    let a = graph.add(op::Slice::new(2 * gap, 0, gap), &[rotating])?;
    let b = graph.add(op::Slice::new(2 * gap, gap, gap), &[rotating])?;

    let minus_sin = graph.add(op::Scale::new(-1.0), &[sin])?;
    let first = sum_of_products(graph, [a, cos], [b, minus_sin])?;
    let second = sum_of_products(graph, [a, sin], [b, cos])?;
    let rotated = graph.add(Op::Concat, &[first, second])?;
    let mut result = graph.add(op::Transpose::new(2, gap), &[rotated])?;
    if rotated_cols < cols {
        let rest = graph.columns(x, rotated_cols, cols - rotated_cols)?;
        result = graph.add(Op::Concat, &[result, rest])?;
    }
    graph.add(op::Transpose::new(op.head_dim, 1), &[result])
}

fn sum_of_products(graph: &mut Rewriter<'_>, left: [Value; 2], right: [Value; 2]) -> Result<Value> {
    let left = graph.add(Op::Mul, &left)?;
    let right = graph.add(Op::Mul, &right)?;
    graph.add(Op::Add, &[left, right])
}

fn mix_experts(graph: &mut Rewriter<'_>, op: op::MixExperts, [y, scores, ids]: [Value; 3]) -> Result<Value> {
    let weights = graph.add(op::RoutingWeights::new(Gating::Softmax, op.among_chosen), &[scores, ids])?;
    graph.add(Op::WeightedSum, &[y, weights])
}

fn routing_weights(graph: &mut Rewriter<'_>, op: op::RoutingWeights, [scores, ids]: [Value; 2]) -> Result<Value> {
    match op.gating {
        Gating::Softmax => softmax_weights(graph, scores, ids, op.normalise),
        Gating::Sigmoid if op.normalise => {
            // Dividing numbers by their sum is the softmax of their logarithms, and ln(sigmoid(x)) is −softplus(−x).
            let negated = graph.add(op::Scale::new(-1.0), &[scores])?;
            let softplus = graph.add(op::Activate::new(Function::Softplus), &[negated])?;
            let logarithms = graph.add(op::Scale::new(-1.0), &[softplus])?;
            softmax_weights(graph, logarithms, ids, true)
        }
        Gating::Sigmoid => {
            // Each expert's matrix is one row of the identity, which picks that expert's column.
            let experts = graph.ty(scores).cols;
            let sigmoids = graph.add(op::Activate::new(Function::Sigmoid), &[scores])?;
            let identity = graph.constant(experts, experts, |row, col| f32::from(row == col))?;
            graph.add(op::ExpertMatMul::new(experts), &[sigmoids, identity, ids])
        }
    }
}

/// If the output of choice `i` is row `i` of the identity, then mixing the outputs gives the weights themselves.
fn softmax_weights(graph: &mut Rewriter<'_>, scores: Value, ids: Value, among_chosen: bool) -> Result<Value> {
    let choices = graph.ty(ids).cols;
    let identity =
        graph.constant(1, choices.saturating_mul(choices), move |_, col| f32::from(col / choices == col % choices))?;
    // A constant has no row for each token, so it is added to rows of zeros that the ids look up.
    let zero_table = graph.constant(graph.ty(scores).cols, choices, |_, _| 0.0)?;
    let zeros = graph.add(Op::Gather, &[zero_table, ids])?;
    let outputs = graph.add(Op::Add, &[zeros, identity])?;
    graph.add(op::MixExperts::new(among_chosen), &[outputs, scores, ids])
}

fn weighted_sum(graph: &mut Rewriter<'_>, (): (), [y, weights]: [Value; 2]) -> Result<Value> {
    ensure!(graph.ty(y).rows == graph.ty(weights).rows, "the row counts differ");
    let terms = graph.add(Op::Mul, &[y, weights])?;
    sum_of_parts(graph, terms, graph.ty(weights).cols)
}

/// Cuts each row into `count` equal parts and adds them up. Folding rows in half takes the fewest nodes.
fn sum_of_parts(graph: &mut Rewriter<'_>, x: Value, count: usize) -> Result<Value> {
    if count == 1 {
        return Ok(x);
    }
    let width = graph.ty(x).cols / count;
    let half = count / 2 * width;
    let left = graph.columns(x, 0, half)?;
    let right = graph.columns(x, half, half)?;
    let folded = graph.add(Op::Add, &[left, right])?;
    let sum = sum_of_parts(graph, folded, count / 2)?;
    if count.is_multiple_of(2) {
        return Ok(sum);
    }
    let last = graph.columns(x, 2 * half, width)?;
    graph.add(Op::Add, &[sum, last])
}
