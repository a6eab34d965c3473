//! Preparing a matmul's input for its kernels.

use std::sync::Arc;

use tensor_ir::Value;

use crate::matmul::{Form, Records};
use crate::memory::LINE;
use crate::program::Context;
use crate::program::values::Values;
use crate::simd::prefetch_to_write;
use crate::tensor::Tensor;

/// Turns the input into each form that the kernels take. A *place* is a row's index among the prepared rows.
#[derive(Clone)]
pub(in crate::program) struct Preparation {
    pub(super) input: Value,
    /// The values that one product takes from the input.
    pub(super) cols: usize,
    /// The places for each row of the input: one for each chosen expert.
    pub(super) choices: usize,
    /// Each form, with a weight whose kernel makes it and its offset in the prepared memory.
    forms: Vec<(Form, Arc<Tensor>, usize)>,
    pub(super) bytes: usize,
}

impl Preparation {
    pub(super) fn new(input: Value, cols: usize, choices: usize) -> Self {
        Self { input, cols, choices, forms: Vec::new(), bytes: 0 }
    }

    /// Makes room for up to `places` in the form of a weight's kernel, unless there is some. Gives that form's index.
    pub(super) fn add_form(&mut self, weight: &Arc<Tensor>, places: usize) -> usize {
        let form = weight.matrices().kernel.form();
        if let Some(index) = self.forms.iter().position(|known| known.0 == form) {
            return index;
        }
        self.forms.push((form, Arc::clone(weight), self.bytes));
        self.bytes += (places * form.bytes(self.cols)).next_multiple_of(LINE);
        self.forms.len() - 1
    }

    /// The records in one form, from place `first` on.
    ///
    /// # Safety
    /// The preparation is over.
    #[inline(always)]
    pub(super) unsafe fn records<'a>(&self, context: Context<'a>, form: usize, first: usize) -> Records<'a> {
        let (form, _, offset) = &self.forms[form];
        let start = offset + first * form.record_bytes;
        Records {
            // SAFETY: the caller's promise.
            bytes: unsafe { context.prepared.part(start, self.bytes - start) },
            stride: self.places(context.values) * form.record_bytes,
        }
    }

    #[inline]
    pub(super) fn places(&self, values: &Values) -> usize {
        values.rows(self.input) * self.choices
    }

    /// # Safety
    /// No other task has this place.
    pub(super) unsafe fn prepare(&self, context: Context<'_>, place: usize, input: &[f32]) {
        let places = self.places(context.values);
        for (form, weight, offset) in &self.forms {
            for (chunk, values) in input.chunks(form.chunk).enumerate() {
                let start = offset + (chunk * places + place) * form.record_bytes;
                if (chunk + 1) * form.chunk < input.len() {
                    let next = context.prepared.start().wrapping_add(start + places * form.record_bytes);
                    prefetch_to_write(next, form.record_bytes);
                }
                // SAFETY: each place has records of its own.
                weight
                    .matrices()
                    .kernel
                    .prepare(values, unsafe { context.prepared.part_mut(start, form.record_bytes) });
            }
        }
    }

    /// Prepares a row for matmuls with no routing.
    ///
    /// # Safety
    /// No other task has this row.
    pub(in crate::program) unsafe fn prepare_row(&self, context: Context<'_>, row: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.prepare(context, row, context.values.row(self.input, row)) };
    }
}
