//! Backpropagation through a model's graph, for one sequence at a time.
//!
//! The forward pass runs on the CPU backend, a stage at a time, and leaves on a [`Tape`] what the backward pass reads.
//! That goes through the nodes in reverse, and turns the gradient of each result into those of its operands.

mod attention;
mod backprop;
mod experts;
mod recurrent;
mod rowwise;
#[cfg(test)]
mod tests;
mod transpose;

use std::collections::{BTreeSet, HashMap};

use brisq_formats::Tensor;
use rayon::prelude::*;
use tensor_ir::{Device, Graph, Op, Value, op};

pub(crate) use self::backprop::{Backprop, Tape};
pub(crate) use self::transpose::{experts_of, transpose};
use crate::compute::{Operand, compute};
use crate::error::{Error, Result};
use crate::vectors::{add_scaled, scale};

/// Gradients, each with the place of its operand.
type Gradients = Vec<(usize, Vec<f32>)>;

/// Gives a matrix with its rows and columns swapped, or each expert's in turn.
pub(crate) type Transposes<'a> = &'a dyn Fn(Value) -> Result<Tensor>;

/// The backward pass of a graph, for sequences of `tokens`.
struct Backward<'a> {
    device: &'a Device,
    graph: &'a Graph,
    tokens: usize,
    /// The keys or values that each pool holds.
    stored: HashMap<Value, Value>,
    /// For a pool of keys, how many of them a token attends to, unless it is all before it.
    windows: HashMap<Value, usize>,
}

/// One node during the backward pass.
struct Site<'a> {
    graph: &'a Graph,
    tape: &'a Tape,
    tokens: usize,
    /// Keys and values stand in place of their pools.
    operands: Vec<Value>,
}

impl<'a> Site<'a> {
    fn floats(&self, operand: usize) -> &'a [f32] {
        self.tape.floats(self.operands[operand])
    }

    fn ids(&self, operand: usize) -> &'a [u32] {
        self.tape.ids(self.operands[operand])
    }

    fn cols(&self, operand: usize) -> usize {
        self.graph.ty(self.operands[operand]).cols
    }

    fn is_computed(&self, operand: usize) -> bool {
        is_computed(self.graph, self.operands[operand])
    }
}

fn is_computed(graph: &Graph, value: Value) -> bool {
    !graph.node(value).operands.is_empty()
}

fn unknown(what: impl std::fmt::Debug) -> Error {
    Error::unfit(format!("calibration can't take gradients through {what:?}; quantize without --calibrate"))
}

impl<'a> Backward<'a> {
    fn new(device: &'a Device, graph: &'a Graph, tokens: usize, windows: HashMap<Value, usize>) -> Self {
        let mut stored = HashMap::new();
        for (_, node) in graph.nodes() {
            if let (Op::StoreKv(_), &[key_pool, value_pool, keys, values, _]) = (node.op, &node.operands[..]) {
                stored.extend([(key_pool, keys), (value_pool, values)]);
            }
        }
        Self { device, graph, tokens, stored, windows }
    }

    fn operands(&self, value: Value) -> Vec<Value> {
        self.graph.node(value).operands.iter().map(|operand| *self.stored.get(operand).unwrap_or(operand)).collect()
    }

    /// The values that must be on the tape.
    fn needs(&self) -> BTreeSet<Value> {
        let mut needed = BTreeSet::new();
        for (value, node) in self.graph.nodes() {
            let operands = self.operands(value);
            needed.extend(match node.op {
                Op::MatMul | Op::Add | Op::Scale(_) | Op::Gather | Op::Angles(_) => &[],
                Op::Slice(_) | Op::Concat | Op::Transpose(_) | Op::Hadamard(_) => &[],
                Op::StoreKv(_) | Op::StoreBlockKeys(_) | Op::TopK(_) | Op::GroupedTopK(_) => &[],
                Op::Mul if !is_computed(self.graph, operands[1]) => &operands[1..],
                Op::Rope(_) | Op::CausalConv => &operands[1..2],
                Op::ExpertMatMul(_) => &operands[2..],
                _ => &operands[..],
            });
        }
        needed.retain(|&value| self.graph.node(value).op != Op::State);
        needed
    }

    /// Goes back through `nodes`, and replaces their `gradients` with those of the values before them. `visit` sees the
    /// whole gradient of each node that has one, and may change it.
    fn run(
        &self,
        nodes: &[Value],
        tape: &Tape,
        gradients: &mut HashMap<Value, Vec<f32>>,
        transposes: Transposes<'_>,
        mut visit: impl FnMut(Value, &mut [f32]),
    ) -> Result<()> {
        for &value in nodes.iter().rev() {
            let Some(mut gradient) = gradients.remove(&value) else { continue };
            visit(value, &mut gradient);
            let site = Site { graph: self.graph, tape, tokens: self.tokens, operands: self.operands(value) };
            for (operand, part) in self.differentiate(value, &site, gradient, transposes)? {
                if let Some(sum) = gradients.get_mut(&site.operands[operand]) {
                    add_scaled(sum, 1.0, &part);
                } else if site.is_computed(operand) {
                    gradients.insert(site.operands[operand], part);
                }
            }
        }
        Ok(())
    }

    /// `dy` is the gradient of the node's result.
    fn differentiate(
        &self,
        value: Value,
        site: &Site<'_>,
        mut dy: Vec<f32>,
        transposes: Transposes<'_>,
    ) -> Result<Gradients> {
        let node = self.graph.node(value);
        let run = |op: Op, operands: &[Operand<'_>]| compute(self.device, op, self.tokens, operands);
        let window = || self.windows.get(&node.operands[1]).copied().unwrap_or(self.tokens);
        let first = |gradient| vec![(0, gradient)];
        Ok(match node.op {
            Op::MatMul => {
                first(run(node.op, &[Operand::Floats(&dy), Operand::Weight(&transposes(site.operands[1])?)])?)
            }
            Op::ExpertMatMul(_) => {
                let matrices = transposes(site.operands[1])?;
                let parts =
                    run(node.op, &[Operand::Floats(&dy), Operand::Weight(&matrices), Operand::Ids(site.ids(2))])?;
                first(experts::sum_shared_parts(site, parts))
            }
            // Every token gets logits, so picking the output rows changes nothing. Other tables are weights.
            Op::Gather => first(dy),
            Op::Angles(_) => Vec::new(),
            Op::Scale(op) => {
                scale(&mut dy, op.factor);
                first(dy)
            }
            // This op is its own inverse, and the next two are undone by ops of their kind.
            Op::Hadamard(_) => first(run(node.op, &[Operand::Floats(&dy)])?),
            Op::Transpose(op) => {
                let inner = site.cols(0) / op.outer / op.width;
                first(run(op::Transpose::new(inner, op.width).into(), &[Operand::Floats(&dy)])?)
            }
            Op::Rope(_) => first(run(node.op, &[Operand::Floats(&dy), Operand::Floats(&opposite_angles(site))])?),
            Op::Add => rowwise::add(site, dy),
            Op::Mul => rowwise::mul(site, dy),
            Op::Norm(op) => first(rowwise::norm(op, site, dy)?),
            Op::Activate(op) => first(rowwise::activate(op.function, site, dy)?),
            Op::Gated(op) => rowwise::gated(op.function, site, dy)?,
            Op::ClampedSwiglu(op) => rowwise::clamped_swiglu(op, site, dy),
            Op::Clamp(op) => first(rowwise::clamp(op, site, dy)),
            Op::Slice(op) => first(rowwise::slice(op, &dy)),
            Op::Concat => rowwise::concat(site, &dy),
            Op::WeightedSum => experts::weighted_sum(site, &dy),
            Op::RoutingWeights(op) => first(experts::routing_weights(op, site, &dy)?),
            Op::MixExperts(op) => experts::mix(op, site, &dy)?,
            Op::Attention(op) => attention::plain(op, site, window(), &dy),
            Op::LatentAttention(op) => attention::latent(op, site, window(), &dy),
            Op::SparseAttention(op) => attention::sparse(op, site, window(), &dy),
            Op::CausalConv => first(recurrent::causal_conv(site, &dy)),
            Op::DeltaNet(op) => recurrent::delta_net(op, site, &dy),
            Op::SelectiveScan(op) => recurrent::selective_scan(op, site, &dy),
            op => return Err(unknown(op)),
        })
    }
}

/// A rope's cosines as they are, and its sines negated.
fn opposite_angles(site: &Site<'_>) -> Vec<f32> {
    let mut angles = site.floats(1).to_vec();
    angles.par_chunks_mut(site.cols(1)).for_each(|row| {
        let sines = row.len() / 2;
        scale(&mut row[sines..], -1.0);
    });
    angles
}
