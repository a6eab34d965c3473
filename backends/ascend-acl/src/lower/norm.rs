//! Norms, all by way of the root mean square.

use tensor_ir::op::{self, NormKind};
use tensor_ir::{Node, Op, Value};

use super::Lowering;
use crate::acl::Call;
use crate::chip::Chip;
use crate::view::{Element, View};

/// The 310P's operators need runs of 32 bytes.
const LEAST_310P_WIDTH: usize = 8;

impl Lowering<'_> {
    pub(super) fn norm(&mut self, op: op::Norm, x: Value, scale: Option<Value>) -> View {
        // Only the 910B takes an F32 scale for F16 values.
        let stays = op.kind == NormKind::Rms && self.model.target.chip == Chip::Ascend910B;
        let x = if stays { self.native(x) } else { self.get(x, Element::F32) };
        let (x, width) = (x.reshaped(&[x.len() / op.width, op.width]), op.width as f32);
        let scale = self.norm_scale(op.width, scale);
        match op.kind {
            NormKind::Layer => {
                let sum = self.sum(&x, 1);
                let correction = self.scale(&sum, -1.0 / width);
                let centred = self.add(&x, &correction);
                self.rms_norm(&centred, &scale, op.eps)
            }
            NormKind::L2 => {
                let normed = self.rms_norm(&x, &scale, op.eps / width);
                self.scale(&normed, 1.0 / width.sqrt())
            }
            _ => self.rms_norm(&x, &scale, op.eps),
        }
    }

    /// Whether `next` makes one operator with the node before it.
    pub(super) fn is_norm_of_sum(&self, sum: Value, next: &Node) -> bool {
        let (node, cols) = (self.model.graph.node(sum), self.dims(sum)[1]);
        matches!(next.op, Op::Norm(op) if op.kind == NormKind::Rms && op.width == cols && cols >= LEAST_310P_WIDTH)
            && node.op == Op::Add
            && self.dims(node.operands[1]) == self.dims(sum)
            && next.operands[0] == sum
            && next.operands.get(1) != Some(&sum)
    }

    pub(super) fn add_and_norm(&mut self, sum: Value, normed: Value) {
        let (graph, dims) = (&self.model.graph, self.dims(sum));
        let Op::Norm(op) = graph.node(normed).op else { unreachable!("it is the norm of a sum") };
        let [a, b] = [0, 1].map(|index| self.get(graph.node(sum).operands[index], Element::F32));
        let scale = self.norm_scale(op.width, graph.node(normed).operands.get(1).copied());
        let [out, reciprocals, total] = [dims, [dims[0], 1], dims].map(|dims| self.arena.allocate(Element::F32, &dims));
        self.hold(sum, &total);
        self.hold(normed, &out);
        self.calls.push(Call::AddRmsNorm(a, b, scale, op.eps.into(), out, reciprocals, total));
    }

    fn norm_scale(&mut self, width: usize, scale: Option<Value>) -> View {
        match scale {
            Some(scale) => self.get(scale, Element::F32).reshaped(&[width]),
            None => self.constant(vec![1.0; width], &[width]),
        }
    }

    fn rms_norm(&mut self, x: &View, scale: &View, eps: f32) -> View {
        let (runs, width) = (x.dims[0], x.dims[1]);
        if self.model.target.chip == Chip::Ascend910B || width >= LEAST_310P_WIDTH {
            let reciprocals = self.arena.allocate(Element::F32, &[runs, 1]);
            return self.map(x, |x, out| Call::RmsNorm(x, scale.clone(), eps.into(), out, reciprocals));
        }
        let squares = self.multiply(x, x);
        let sum = self.sum(&squares, 1);
        let mean = self.scale(&sum, 1.0 / width as f32);
        let mean = self.shift(&mean, eps);
        let reciprocals = self.map(&mean, Call::Rsqrt);
        let normed = self.multiply(x, &reciprocals);
        self.multiply(&normed, &scale.reshaped(&[1, width]))
    }
}
