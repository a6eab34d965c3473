//! A backend's safe view of one run's symbols and buffers.

use bytemuck::Pod;

use super::Span;
use crate::Dim;

/// One run's symbols, inputs and outputs. Each buffer holds exactly this run's rows.
pub struct Frame<'a> {
    symbols: &'a [u32],
    inputs: &'a [Span<u32>],
    outputs: &'a [Span<u32>],
}

impl Frame<'_> {
    /// # Safety
    /// The frame's spans are valid and don't overlap, and nothing else uses them while the view lives.
    pub(super) unsafe fn new(raw: &super::Frame) -> Frame<'_> {
        // SAFETY: the caller's promise.
        unsafe { Frame { symbols: raw.symbols.items(), inputs: raw.inputs.items(), outputs: raw.outputs.items() } }
    }

    /// A row count in this run.
    pub fn rows(&self, dim: Dim) -> usize {
        match dim {
            Dim::Fixed(rows) => rows,
            Dim::Symbol(symbol) => self.symbols[symbol.index] as usize,
        }
    }

    /// The input at this place in [`crate::Graph::inputs`], as `f32`, `u32` or bytes.
    pub fn input<T: Pod>(&self, index: usize) -> &[T] {
        // SAFETY: the span is valid by `new`, and inputs are never written.
        bytemuck::cast_slice(unsafe { self.inputs[index].items() })
    }

    /// The output at this place in [`crate::Graph::outputs`], as `f32`, `u32` or bytes.
    pub fn output<T: Pod>(&mut self, index: usize) -> &mut [T] {
        // SAFETY: the span is valid by `new`, and `&mut self` makes this the only view of it.
        bytemuck::cast_slice_mut(unsafe { self.outputs[index].items_mut() })
    }
}
