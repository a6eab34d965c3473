//! The ops that work number by number, or move numbers within a row.

use tensor_ir::op::{self, Function};
use tensor_ir::{Op, Value};

use super::Lowering;
use crate::acl::Call;
use crate::view::{Element, View};

/// The most values that one stage of a Hadamard transform mixes. It takes that many times the operand's memory.
const RADIX: usize = 8;

impl Lowering<'_> {
    pub(super) fn broadcast(&mut self, op: Op, a: Value, b: Value) -> View {
        let ([rows, cols], [b_rows, groups]) = (self.dims(a), self.dims(b));
        let a = self.get(a, Element::F32).reshaped(&[rows, groups, cols / groups]);
        let b = self.get(b, Element::F32).reshaped(&[b_rows, groups, 1]);
        if op == Op::Add { self.add(&a, &b) } else { self.multiply(&a, &b) }
    }

    pub(super) fn gated(&mut self, function: Function, gate: Value, up: Value) -> View {
        // This tanh cancels too much for F16.
        let stays = function != Function::Tanh && self.native(up).element == Element::F16;
        let element = if stays { self.native(gate).element } else { Element::F32 };
        let (gate, up) = (self.get(gate, element), self.get(up, element));
        let gate = self.activate(function, &gate);
        self.multiply(&gate, &up)
    }

    pub(super) fn clamped_swiglu(&mut self, op: op::ClampedSwiglu, gate: Value, up: Value) -> View {
        let gate = self.on_floats(gate, |this, gate| this.clamp(gate, f32::MIN, op.limit));
        let steep = self.scale(&gate, op.alpha);
        let share = self.map(&steep, Call::Sigmoid);
        let gate = self.multiply(&gate, &share);
        let up = self.on_floats(up, |this, up| this.clamp(up, -op.limit, op.limit));
        let up = self.shift(&up, 1.0);
        self.multiply(&gate, &up)
    }

    pub(super) fn slice(&mut self, op: op::Slice, x: Value) -> View {
        let x = self.native(x);
        self.copy(&x.reshaped(&[x.len() / op.period, op.period]).narrowed(1, op.offset, op.width))
    }

    pub(super) fn transpose(&mut self, op: op::Transpose, x: Value) -> View {
        let ([rows, cols], x) = (self.dims(x), self.native(x));
        self.copy(&x.reshaped(&[rows, op.outer, cols / op.outer / op.width, op.width]).permuted(&[0, 2, 1, 3]))
    }

    /// The matrix is a Kronecker product of small ones, which are applied in turn and in F32.
    pub(super) fn hadamard(&mut self, block: usize, x: &View) -> View {
        let (mut x, mut stride) = (x.clone(), block);
        loop {
            let radix = RADIX.min(stride);
            stride /= radix;
            let sign =
                |index: usize| if ((index / radix) & (index % radix)).count_ones() % 2 == 1 { -1.0 } else { 1.0 };
            let signs = (0..radix * radix).map(|index| sign(index) / (radix as f32).sqrt());
            let matrix = self.constant(signs, &[1, radix, radix, 1]);
            let terms = self.multiply(&x.reshaped(&[x.len() / radix / stride, 1, radix, stride]), &matrix);
            x = self.sum(&terms, 2);
            self.arena.free(&terms);
            if stride == 1 {
                return x;
            }
        }
    }
}
