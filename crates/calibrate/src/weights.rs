//! A source's matrix, read a few rows at a time as the calibrated file will hold it: rotated, if it is to be.

use brisq_formats::Tensor;
use brisq_models::{Hadamard, ModelGraph, Weight};
use rayon::prelude::*;
use tensor_ir::{Bytes, DType, Value};

use crate::error::Result;

/// The rows of one task. Results don't depend on the number of threads, since this doesn't.
pub(crate) const TASK_ROWS: usize = 256;

pub(crate) fn weight_of(model: &ModelGraph, value: Value) -> &Weight {
    &model.weights[model.weights.partition_point(|weight| weight.value < value)]
}

pub(crate) struct Matrix<'a> {
    pub(crate) tensor: &'a Tensor,
    pub(crate) rotation: Option<&'a Hadamard>,
}

impl Matrix<'_> {
    pub(crate) fn cols(&self) -> usize {
        self.tensor.row_len()
    }

    pub(crate) fn rows(&self) -> usize {
        self.tensor.value_count() / self.cols()
    }

    pub(crate) fn values(&self) -> Result<Vec<f32>> {
        self.decode(&self.tensor.data()?)
    }

    /// The tensor that `encode` makes in parallel, from the number of a task's first row and its rows' values.
    pub(crate) fn recode(
        &self,
        to: DType,
        encode: impl Fn(usize, &[f32], &mut [u8]) -> Result<()> + Sync,
    ) -> Result<Tensor> {
        let row_bytes = |dtype: DType| self.cols() / dtype.block_len() * dtype.block_bytes();
        let input = self.tensor.data()?;
        let mut output = vec![0; self.rows() * row_bytes(to)];
        let inputs = input.par_chunks(TASK_ROWS * row_bytes(self.tensor.dtype()));
        let tasks = inputs.zip(output.par_chunks_mut(TASK_ROWS * row_bytes(to))).enumerate();
        tasks.try_for_each(|(task, (input, output))| encode(task * TASK_ROWS, &self.decode(input)?, output))?;
        Ok(Tensor::from_bytes(to, self.tensor.dims(), Bytes::from(output))?)
    }

    /// What stands for the float matrix in a run: eight bits are twice as fast, and far finer than the result.
    pub(crate) fn reference(&self) -> Result<Tensor> {
        let to = if self.cols().is_multiple_of(DType::Q8_0.block_len()) { DType::Q8_0 } else { DType::F32 };
        self.recode(to, |_, values, output| Ok(brisq_quant::encode(to, values, output)?))
    }

    fn decode(&self, bytes: &[u8]) -> Result<Vec<f32>> {
        let mut values = brisq_quant::decode_to_vec(self.tensor.dtype(), bytes)?;
        if let Some(rotation) = self.rotation {
            for row in values.chunks_exact_mut(self.cols()) {
                rotation.apply(row);
            }
        }
        Ok(values)
    }
}
