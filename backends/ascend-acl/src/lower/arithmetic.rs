//! Single operators on views. Each gives a new, dense result.

use tensor_ir::op::Function;

use super::Lowering;
use crate::acl::{Call, Ints, Scalar};
use crate::view::{Element, View};

impl Lowering<'_> {
    pub(super) fn emit(&mut self, element: Element, dims: &[usize], call: impl FnOnce(View) -> Call) -> View {
        let out = self.arena.allocate(element, dims);
        self.calls.push(call(out.clone()));
        out
    }

    /// An operator whose result is like its first operand.
    pub(super) fn map(&mut self, x: &View, call: impl FnOnce(View, View) -> Call) -> View {
        self.emit(x.element, &x.dims, |out| call(x.clone(), out))
    }

    pub(super) fn copy(&mut self, x: &View) -> View {
        self.map(x, |x, out| Call::InplaceCopy(out, x))
    }

    pub(super) fn cast(&mut self, x: &View, element: Element) -> View {
        self.emit(element, &x.dims, |out| Call::Cast(x.clone(), element, out))
    }

    pub(super) fn select(&mut self, x: &View, axis: usize, ids: &View) -> View {
        let mut dims = x.dims.clone();
        dims[axis] = ids.len();
        self.emit(x.element, &dims, |out| Call::IndexSelect(x.clone(), axis as i64, ids.reshaped(&[ids.len()]), out))
    }

    /// `b` is repeated to `a`'s shape.
    pub(super) fn add(&mut self, a: &View, b: &View) -> View {
        self.map(a, |a, out| Call::Add(a, b.clone(), Scalar(1.0), out))
    }

    /// Each is repeated to the other's shape.
    pub(super) fn multiply(&mut self, a: &View, b: &View) -> View {
        let dims = Vec::from_iter(a.dims.iter().zip(&b.dims).map(|(&a, &b)| a.max(b)));
        self.emit(a.element, &dims, |out| Call::Mul(a.clone(), b.clone(), out))
    }

    pub(super) fn scale(&mut self, x: &View, factor: f32) -> View {
        self.map(x, |x, out| Call::Muls(x, Scalar(factor), out))
    }

    pub(super) fn shift(&mut self, x: &View, term: f32) -> View {
        self.map(x, |x, out| Call::Adds(x, Scalar(term), Scalar(1.0), out))
    }

    pub(super) fn clamp(&mut self, x: &View, least: f32, most: f32) -> View {
        self.map(x, |x, out| Call::Clamp(x, Scalar(least), Scalar(most), out))
    }

    /// The axis stays, with a length of one.
    pub(super) fn sum(&mut self, x: &View, axis: usize) -> View {
        let mut dims = x.dims.clone();
        dims[axis] = 1;
        self.emit(x.element, &dims, |out| Call::ReduceSum(x.clone(), Ints(vec![axis as i64]), true, x.element, out))
    }

    pub(super) fn activate(&mut self, function: Function, x: &View) -> View {
        match function {
            Function::Silu => self.map(x, Call::Silu),
            Function::Gelu => self.map(x, |x, out| Call::GeluV2(x, 0, out)),
            Function::GeluTanh => self.map(x, |x, out| Call::GeluV2(x, 1, out)),
            Function::Sigmoid => self.map(x, Call::Sigmoid),
            Function::Softplus => self.map(x, |x, out| Call::Softplus(x, Scalar(1.0), Scalar(20.0), out)),
            _ => self.soft_cap(x, 1.0),
        }
    }

    /// `cap·tanh(x/cap)`, by way of the sigmoid, which both chips have.
    pub(super) fn soft_cap(&mut self, x: &View, cap: f32) -> View {
        let x = self.scale(x, 2.0 / cap);
        let x = self.map(&x, Call::Sigmoid);
        let x = self.scale(&x, 2.0 * cap);
        self.shift(&x, -cap)
    }
}
