//! Matrices as rows of floats or of quantized blocks, and the ways from one form to another.

use brisq_formats::Tensor;
use rayon::prelude::*;
use tensor_ir::DType;

use crate::error::{Error, Result};
use crate::vectors::dot;

/// The side of the squares in which a matrix is transposed.
const TILE: usize = 32;

pub(crate) fn row_bytes(dtype: DType, cols: usize) -> usize {
    cols / dtype.block_len() * dtype.block_bytes()
}

/// The columns of a matrix that has rows of `cols`, one after another.
pub(crate) fn transposed(values: &[f32], cols: usize) -> Vec<f32> {
    let rows = values.len() / cols;
    let mut result = vec![0.0; values.len()];
    result.par_chunks_mut(TILE * rows).enumerate().for_each(|(band, columns)| {
        for first in (0..rows).step_by(TILE) {
            let len = TILE.min(rows - first);
            // The tile is copied first, since rows that lie a power of two apart would evict each other.
            let mut tile = [[0.0; TILE]; TILE];
            let width = columns.len() / rows;
            for (row, copy) in tile[..len].iter_mut().enumerate() {
                copy[..width].copy_from_slice(&values[(first + row) * cols + band * TILE..][..width]);
            }
            for (col, column) in columns.chunks_exact_mut(rows).enumerate() {
                for (value, row) in column[first..][..len].iter_mut().zip(&tile) {
                    *value = row[col];
                }
            }
        }
    });
    result
}

/// The bytes of rows of `cols` values, rounded plainly to `dtype`.
pub(crate) fn encoded(dtype: DType, values: &[f32], cols: usize) -> Result<Vec<u8>> {
    let row_len = row_bytes(dtype, cols);
    let mut bytes = vec![0; values.len() / cols * row_len];
    let rows = values.par_chunks(cols).zip(bytes.par_chunks_mut(row_len));
    rows.try_for_each(|(values, bytes)| brisq_quant::encode(dtype, values, bytes))?;
    Ok(bytes)
}

/// The values of rows of `cols` that are stored as `dtype`.
pub(crate) fn decoded(dtype: DType, bytes: &[u8], cols: usize) -> Result<Vec<f32>> {
    let row_len = row_bytes(dtype, cols);
    let mut values = vec![0.0; bytes.len() / row_len * cols];
    let rows = bytes.par_chunks(row_len).zip(values.par_chunks_mut(cols));
    rows.try_for_each(|(bytes, values)| brisq_quant::decode(dtype, bytes, values))?;
    Ok(values)
}

/// A tensor whose bytes are made each time that it is read.
pub(crate) fn lazy(
    dtype: DType,
    dims: &[usize],
    produce: impl Fn() -> Result<Vec<u8>> + Send + Sync + 'static,
) -> Result<Tensor> {
    let as_file_error = |error| match error {
        Error::File(error) => error,
        other => brisq_formats::Error::new(other.to_string()),
    };
    Ok(Tensor::lazy(dtype, dims, move || Ok(produce().map_err(as_file_error)?.into()))?)
}

/// The share of their energy that normally distributed weights lose in `dtype`.
pub(crate) fn rounding_noise(dtype: DType) -> Result<f32> {
    const WEIGHTS: usize = 1 << 14;
    let mut random = fastrand::Rng::with_seed(0);
    let weights = Vec::from_iter((0..WEIGHTS).map(|_| (0..12).map(|_| random.f32()).sum::<f32>() - 6.0));
    let mut bytes = vec![0; row_bytes(dtype, WEIGHTS)];
    brisq_quant::encode_weighted(dtype, &weights, &vec![1.0; WEIGHTS], &mut bytes)?;
    let stored = brisq_quant::decode_to_vec(dtype, &bytes)?;
    let errors = Vec::from_iter(stored.iter().zip(&weights).map(|(stored, weight)| stored - weight));
    Ok(dot(&errors, &errors) / dot(&weights, &weights))
}
