//! Weights and states in the host's memory.

use tensor_ir::{Bytes, DType, Type};

use crate::matmul::{KERNEL_SCRATCH, STRIP_ROWS};
use crate::matrices::Matrices;
use crate::memory::{Region, Scratch};

/// A weight or a state.
pub(crate) struct Tensor {
    pub(crate) ty: Type,
    pub(crate) storage: Storage,
}

pub(crate) enum Storage {
    /// F32 or I32 values, aligned and in native byte order.
    Words(Vec<u32>),
    /// Rows to gather, borrowed as they came.
    Table(Bytes),
    Matrices(Matrices),
    State(Region),
}

impl Storage {
    pub(crate) fn plain(dtype: DType, bytes: Bytes) -> Self {
        match dtype {
            DType::F32 | DType::I32 => {
                Self::Words(bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect())
            }
            _ => Self::Table(bytes),
        }
    }

    /// The memory that holds a weight.
    pub(crate) fn weight_bytes(&self) -> &[u8] {
        match self {
            Self::Words(words) => bytemuck::cast_slice(words),
            Self::Table(bytes) => bytes,
            Self::Matrices(matrices) => matrices.bytes(),
            Self::State(_) => &[],
        }
    }
}

impl Tensor {
    /// Writes one row of a weight as f32.
    pub(crate) fn decode_row(&self, row: usize, values: &mut [f32], mut scratch: Scratch<'_>) {
        match &self.storage {
            Storage::Words(words) => {
                values.copy_from_slice(bytemuck::cast_slice(&words[row * values.len()..][..values.len()]))
            }
            Storage::Table(bytes) => {
                let row = &bytes[row * self.ty.row_bytes()..][..self.ty.row_bytes()];
                brisq_quant::decode(self.ty.dtype, row, values).expect("a supported table has a decoder");
            }
            Storage::Matrices(matrices) => {
                let matrix = row / matrices.rows;
                let row = row % matrices.rows;
                let strip = matrices.strip(matrix, row / STRIP_ROWS, &mut scratch);
                matrices.kernel.decode(strip, row % STRIP_ROWS, values, scratch);
            }
            Storage::State(_) => unreachable!("the graph gathers from no state"),
        }
    }

    /// The scratch that [`Tensor::decode_row`] takes, or a matmul's strip and kernel.
    pub(crate) fn scratch_bytes(&self) -> usize {
        match &self.storage {
            Storage::Matrices(matrices) => matrices.scratch_bytes(),
            _ => KERNEL_SCRATCH,
        }
    }

    pub(crate) fn matrices(&self) -> &Matrices {
        match &self.storage {
            Storage::Matrices(matrices) => matrices,
            _ => unreachable!("the host checks each tensor's usage"),
        }
    }

    pub(crate) fn state(&self) -> &Region {
        match &self.storage {
            Storage::State(region) => region,
            _ => unreachable!("the host checks each tensor's usage"),
        }
    }
}
