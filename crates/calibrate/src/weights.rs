//! A source's matrix, read a few rows at a time as the calibrated file will hold it: rotated, if it is to be.

use std::sync::Arc;

use brisq_formats::Tensor;
use brisq_models::{Hadamard, ModelGraph, Weight};
use rayon::prelude::*;
use tensor_ir::{DType, Value};

use crate::error::Result;
use crate::rows::{lazy, row_bytes};

/// The rows of one task. Results don't depend on the number of threads, since this doesn't.
pub(crate) const TASK_ROWS: usize = 256;

pub(crate) fn weight_of(model: &ModelGraph, value: Value) -> &Weight {
    &model.weights[model.weights.partition_point(|weight| weight.value < value)]
}

#[derive(Clone)]
pub(crate) struct Matrix {
    pub(crate) tensor: Tensor,
    pub(crate) rotation: Option<Arc<Hadamard>>,
}

impl Matrix {
    pub(crate) fn cols(&self) -> usize {
        self.tensor.row_len()
    }

    pub(crate) fn rows(&self) -> usize {
        self.tensor.value_count() / self.cols()
    }

    /// The same matrix, which is then read only once.
    pub(crate) fn loaded(&self) -> Result<Self> {
        let tensor = Tensor::from_bytes(self.tensor.dtype(), self.tensor.dims(), self.tensor.data()?)?;
        Ok(Self { tensor, rotation: self.rotation.clone() })
    }

    pub(crate) fn values(&self) -> Result<Vec<f32>> {
        self.decode(&self.tensor.data()?)
    }

    /// The bytes that `encode` makes in parallel, from the number of a task's first row and its rows' values.
    pub(crate) fn recode(
        &self,
        to: DType,
        encode: impl Fn(usize, &[f32], &mut [u8]) -> Result<()> + Sync,
    ) -> Result<Vec<u8>> {
        let row_bytes = |dtype| row_bytes(dtype, self.cols());
        let input = self.tensor.data()?;
        let mut output = vec![0; self.rows() * row_bytes(to)];
        let inputs = input.par_chunks(TASK_ROWS * row_bytes(self.tensor.dtype()));
        let tasks = inputs.zip(output.par_chunks_mut(TASK_ROWS * row_bytes(to))).enumerate();
        tasks.try_for_each(|(task, (input, output))| encode(task * TASK_ROWS, &self.decode(input)?, output))?;
        Ok(output)
    }

    /// The matrix rounded plainly when it is read: to `dtype` if its blocks divide the rows, or else to F32.
    pub(crate) fn plainly(self, dtype: DType) -> Result<Tensor> {
        let to = if self.cols().is_multiple_of(dtype.block_len()) { dtype } else { DType::F32 };
        let dims = self.tensor.dims().to_vec();
        lazy(to, &dims, move || self.recode(to, |_, values, output| Ok(brisq_quant::encode(to, values, output)?)))
    }

    fn decode(&self, bytes: &[u8]) -> Result<Vec<f32>> {
        let mut values = brisq_quant::decode_to_vec(self.tensor.dtype(), bytes)?;
        if let Some(rotation) = &self.rotation {
            for row in values.chunks_exact_mut(self.cols()) {
                rotation.apply(row);
            }
        }
        Ok(values)
    }
}
