//! Weights and states in the host's memory.

use tensor_ir::{Bytes, DType, Result, Type};

use crate::matmul::{KERNEL_SCRATCH, STRIP_ROWS};
use crate::matrices::Matrices;
use crate::memory::{Region, Scratch, Slabs};
use crate::source::Source;
use crate::weight_cache::CachedMatrices;

/// A weight or a state.
pub(crate) struct Tensor {
    pub(crate) ty: Type,
    pub(crate) storage: Storage,
}

pub(crate) enum Storage {
    /// F32 or I32 values, aligned and in native byte order.
    Words(Region),
    /// Rows to gather, left as they came.
    Table(Source),
    Matrices(Matrices),
    Cached(CachedMatrices),
    State(Region),
}

impl Storage {
    /// Each token reads small weights such as norms' once. They share the matrices' huge pages to spare it page walks.
    pub(crate) fn plain(dtype: DType, bytes: Bytes, slabs: &mut Slabs) -> Result<Self> {
        if !matches!(dtype, DType::F32 | DType::I32) {
            return Ok(Self::Table(Source::Memory(bytes)));
        }
        let mut words = slabs.take(bytes.len())?;
        for (word, &stored) in words.bytes_mut().as_chunks_mut().0.iter_mut().zip(bytes.as_chunks().0) {
            *word = u32::from_le_bytes(stored).to_ne_bytes();
        }
        Ok(Self::Words(words))
    }

    /// The memory that holds a weight.
    #[allow(unsafe_code)]
    pub(crate) fn weight_bytes(&self) -> &[u8] {
        match self {
            // SAFETY: nothing writes a weight once it is made.
            Self::Words(words) => unsafe { words.part(0, words.len()) },
            Self::Table(source) => source.held(),
            Self::Matrices(matrices) => matrices.bytes(),
            Self::Cached(_) | Self::State(_) => &[],
        }
    }
}

impl Tensor {
    /// Writes one row of a weight as f32.
    pub(crate) fn decode_row(&self, row: usize, values: &mut [f32], mut scratch: Scratch<'_>) -> Result<()> {
        match &self.storage {
            Storage::Words(_) => {
                let words: &[f32] = bytemuck::cast_slice(self.storage.weight_bytes());
                values.copy_from_slice(&words[row * values.len()..][..values.len()]);
            }
            Storage::Table(source) => {
                let row = source.get(row * self.ty.row_bytes()..(row + 1) * self.ty.row_bytes(), &mut scratch)?;
                brisq_quant::decode(self.ty.dtype, row, values).expect("a supported table has a decoder");
            }
            Storage::Matrices(_) | Storage::Cached(_) => {
                let matrices = self.matrices();
                let matrix = row / matrices.rows;
                let row = row % matrices.rows;
                let strip = matrices.strip(matrix, row / STRIP_ROWS, &mut scratch)?;
                matrices.kernel.decode(strip, row % STRIP_ROWS, values, scratch);
            }
            Storage::State(_) => unreachable!("the graph gathers from no state"),
        }
        Ok(())
    }

    /// The scratch that [`Tensor::decode_row`] takes, or a matmul's strip and kernel.
    pub(crate) fn scratch_bytes(&self) -> usize {
        match &self.storage {
            Storage::Matrices(_) | Storage::Cached(_) => self.matrices().scratch_bytes(),
            Storage::Table(source) => source.scratch_bytes(self.ty.row_bytes()) + KERNEL_SCRATCH,
            _ => KERNEL_SCRATCH,
        }
    }

    pub(crate) fn matrices(&self) -> &Matrices {
        match &self.storage {
            Storage::Matrices(matrices) => matrices,
            Storage::Cached(cached) => &cached.matrices,
            _ => unreachable!("the host checks each tensor's usage"),
        }
    }

    pub(crate) fn cached(&self) -> Option<&CachedMatrices> {
        match &self.storage {
            Storage::Cached(cached) => Some(cached),
            _ => None,
        }
    }

    pub(crate) fn state(&self) -> &Region {
        match &self.storage {
            Storage::State(region) => region,
            _ => unreachable!("the host checks each tensor's usage"),
        }
    }
}
