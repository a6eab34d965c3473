//! The operations of OpenVINO's that the translation uses.

use crate::ir::{Element, Ir, Port};

/// In a shape, the extent that the others leave.
pub(super) const REST: usize = usize::MAX;
/// In a shape, the operand's extent on that axis.
pub(super) const SAME: usize = 0;
/// The last axis.
pub(super) const LAST: usize = usize::MAX;

impl Ir {
    pub(super) fn number(&self, value: f32) -> Port {
        self.literal(Element::F32, &[], &[value])
    }

    /// [`REST`] and [`LAST`] become −1.
    pub(super) fn list(&self, values: &[usize]) -> Port {
        self.literal(Element::I32, &[values.len()], &values.iter().map(|&value| value as i32).collect::<Vec<_>>())
    }

    pub(super) fn unary(&self, name: &'static str, x: Port) -> Port {
        self.op(name, 1, "", &[x])
    }

    pub(super) fn binary(&self, name: &'static str, a: Port, b: Port) -> Port {
        self.op(name, 1, r#"auto_broadcast="numpy""#, &[a, b])
    }

    pub(super) fn plus(&self, a: Port, b: Port) -> Port {
        self.binary("Add", a, b)
    }

    pub(super) fn times(&self, a: Port, b: Port) -> Port {
        self.binary("Multiply", a, b)
    }

    pub(super) fn scaled(&self, x: Port, factor: f32) -> Port {
        self.times(x, self.number(factor))
    }

    pub(super) fn widened(&self, x: Port) -> Port {
        self.op("Convert", 1, r#"destination_type="f32""#, &[x])
    }

    pub(super) fn reshape(&self, x: Port, shape: &[usize]) -> Port {
        self.op("Reshape", 1, r#"special_zero="true""#, &[x, self.list(shape)])
    }

    pub(super) fn transpose(&self, x: Port, order: &[usize]) -> Port {
        self.op("Transpose", 1, "", &[x, self.list(order)])
    }

    pub(super) fn gather(&self, x: Port, indices: Port, axis: i32) -> Port {
        self.op("Gather", 8, r#"batch_dims="0""#, &[x, indices, self.literal(Element::I32, &[], &[axis])])
    }

    /// Joins them along their last axis.
    pub(super) fn join(&self, parts: &[Port]) -> Port {
        if let &[only] = parts { only } else { self.op("Concat", 1, r#"axis="-1""#, parts) }
    }

    /// A list of the one extent of `x` on this axis.
    pub(super) fn extent(&self, x: Port, axis: usize) -> Port {
        self.gather(self.op("ShapeOf", 3, r#"output_type="i32""#, &[x]), self.list(&[axis]), 0)
    }

    /// `a·b`.
    pub(super) fn product(&self, a: Port, b: Port) -> Port {
        self.op("MatMul", 1, r#"transpose_a="false" transpose_b="false""#, &[a, b])
    }

    /// `a·bᵀ`.
    pub(super) fn dots(&self, a: Port, b: Port) -> Port {
        self.op("MatMul", 1, r#"transpose_a="false" transpose_b="true""#, &[a, b])
    }

    /// Applies `change` to `x [T, cols]` seen as `[T, runs, width]`, and gives rows again.
    pub(super) fn in_runs(&self, x: Port, cols: usize, width: usize, change: impl FnOnce(Port) -> Port) -> Port {
        self.reshape(change(self.reshape(x, &[SAME, cols / width, width])), &[SAME, REST])
    }
}
