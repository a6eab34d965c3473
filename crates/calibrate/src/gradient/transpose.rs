//! The matrices of the backward pass.

use brisq_formats::Tensor;
use tensor_ir::{DType, Op};

use crate::error::Result;
use crate::rows::{decoded, encoded, lazy, row_bytes, transposed};

/// The rows that are held as floats at once.
const BAND: usize = 4096;

/// How many matrices the op's weight holds, if the op is a product.
pub(crate) fn experts_of(op: Op) -> Option<usize> {
    match op {
        Op::MatMul => Some(1),
        Op::ExpertMatMul(op) => Some(op.experts),
        _ => None,
    }
}

/// Each expert's matrix with its rows and its `cols` swapped, as `dtype` if its blocks divide the new rows.
pub(crate) fn transpose(matrices: &Tensor, cols: usize, experts: usize, dtype: DType) -> Result<Tensor> {
    let rows = matrices.value_count() / cols / experts;
    let dtype = if rows.is_multiple_of(dtype.block_len()) { dtype } else { DType::F32 };
    let matrices = matrices.clone();
    lazy(dtype, &[rows, cols * experts], move || {
        let new_row = row_bytes(dtype, rows);
        let mut bytes = vec![0; new_row * cols * experts];
        let data = matrices.data()?;
        for (matrix, result) in data.chunks_exact(data.len() / experts).zip(bytes.chunks_exact_mut(new_row * cols)) {
            for (index, band) in matrix.chunks(BAND * row_bytes(matrices.dtype(), cols)).enumerate() {
                let columns = transposed(&decoded(matrices.dtype(), band, cols)?, cols);
                let pieces = encoded(dtype, &columns, columns.len() / cols)?;
                for (row, piece) in result.chunks_exact_mut(new_row).zip(pieces.chunks_exact(pieces.len() / cols)) {
                    row[index * row_bytes(dtype, BAND)..][..piece.len()].copy_from_slice(piece);
                }
            }
        }
        Ok(bytes)
    })
}
