//! What a device with [fused kernels](crate::kernel::Fused) leaves to another launch.
//!
//! A norm goes into the products after it, and storing into attention, only in runs of one row. Since every class must
//! plan the same memory, the slots of both ways are kept in all of them.

use tensor_ir::{Node, Op, Result, Value};

use super::Place;
use super::planner::Planner;
use super::window::Window;
use crate::kernel::{MAX_NORMED, MAX_ROTATION, NormGemv, Rotation};

/// A [`Rotation`] whose signs have no view yet.
#[derive(Clone, Copy)]
pub(super) struct PendingRotation {
    block: usize,
    signs: Option<Place>,
}

/// A norm that the products after it can compute.
#[derive(Clone, Copy)]
pub(super) struct PendingNorm {
    pub(super) x: Place,
    pub(super) scale: Option<Place>,
    pub(super) factor: f32,
    pub(super) eps: f32,
    pub(super) rotation: Option<PendingRotation>,
}

impl PendingNorm {
    pub(super) fn operands(&self) -> impl Iterator<Item = Place> + use<> {
        [Some(self.x), self.scale, self.rotation.and_then(|rotation| rotation.signs)].into_iter().flatten()
    }
}

impl Window<'_> {
    /// Adds the parameters of a kernel that rotates its results, if there is a rotation.
    pub(super) fn rotate(&mut self, pending: Option<PendingRotation>) {
        if pending.is_some() {
            let rotation = self.rotation(pending);
            self.extend(&rotation);
        }
    }

    /// Adds the parameters of [`NormGemv`].
    pub(super) fn normalise(&mut self, norm: &PendingNorm) {
        let scale = self.view("scale", norm.scale);
        let rotation = self.rotation(norm.rotation);
        self.extend(&NormGemv { factor: norm.factor, eps: norm.eps, scale, rotation });
    }

    fn rotation(&mut self, pending: Option<PendingRotation>) -> Rotation {
        let signs = self.view("signs", pending.and_then(|rotation| rotation.signs));
        Rotation { block: pending.map_or(0, |rotation| rotation.block), signs }
    }
}

impl Planner<'_> {
    /// Takes on the `Hadamard` after `value`, and a product with signs between them, for a kernel that works in runs of
    /// `run` values. Gives the last result.
    pub(super) fn follow_rotation(&mut self, value: Value, run: usize) -> Result<(Value, Option<PendingRotation>)> {
        let signed = self.signs_after(value);
        let input = signed.map_or(value, |(product, _)| product);
        let Some(rotated) = self.sole_user(input).filter(|_| self.limits.fuses) else { return Ok((value, None)) };
        let block = match self.graph.node(rotated).op {
            Op::Hadamard(op) if (4..=MAX_ROTATION).contains(&op.block) && run.is_multiple_of(op.block) => op.block,
            _ => return Ok((value, None)),
        };
        let mut signs = None;
        if let Some((product, operand)) = signed {
            self.known[product.index()].fused = true;
            signs = Some(self.read_repeated(operand)?);
        }
        self.known[rotated.index()].fused = true;
        Ok((rotated, Some(PendingRotation { block, signs })))
    }

    /// The `Mul` that alone takes `value`, and its factor, if that is ready and has a value for each column.
    fn signs_after(&self, value: Value) -> Option<(Value, Value)> {
        let product = self.sole_user(value)?;
        let Node { op: Op::Mul, operands, ty, .. } = self.graph.node(product) else { return None };
        let signs = operands[1];
        let fits = operands[0] == value && self.graph.ty(signs).cols == ty.cols && self.is_ready(signs);
        fits.then_some((product, signs))
    }

    /// Whether every user of a norm's result can be a [`NormGemv`].
    pub(super) fn can_leave_norm(&self, result: Value, norm: &PendingNorm) -> bool {
        let cols = self.graph.ty(result).cols;
        let is_product = |&user: &Value| self.graph.node(user).op == Op::MatMul;
        self.limits.fuses
            && cols <= MAX_NORMED
            && cols.is_multiple_of(32)
            && norm.operands().all(|place| place.at.is_multiple_of(4))
            && self.known[result.index()].users.iter().all(is_product)
            && !self.graph.outputs().contains(&result)
    }

    /// The `Attention` that can do the work of a `StoreKv`, which turns `queries` too.
    pub(super) fn attention_that_stores(&self, store: Value, queries: Value) -> Option<Value> {
        let attention = self.sole_user(queries)?;
        let (storing, attending) = (self.graph.node(store), self.graph.node(attention));
        let (Op::StoreKv(stored), Op::Attention(attended)) = (storing.op, attending.op) else { return None };
        let pools = [storing.operands[0], storing.operands[1]];
        let is_between = |user: &Value| store < *user && *user < attention;
        let fits = self.limits.fuses
            && self.window_rows == usize::MAX
            && stored.kv_heads == attended.kv_heads
            && attending.operands[..3] == [queries, pools[0], pools[1]]
            && attending.ty.rows == storing.ty.rows
            && self.pool_parts(pools).len() == 1
            && !pools.iter().any(|pool| self.known[pool.index()].users.iter().any(is_between));
        fits.then_some(attention)
    }
}
