//! Weights and states in the host's memory.
#![allow(unsafe_code)]

use tensor_ir::{Bytes, DType, Result, Type};

use crate::matmul::{KERNEL_SCRATCH, Kernel, STRIP_ROWS};
use crate::memory::{Region, Scratch, Slabs};
use crate::pool::Pool;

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

/// One matrix or several of equal size, for matmuls.
pub(crate) struct Matrices {
    pub(crate) kernel: Box<dyn Kernel>,
    /// The rows of each matrix.
    pub(crate) rows: usize,
    row_bytes: usize,
    form: Form,
}

enum Form {
    Packed(Region),
    /// The rows as they came. Each use packs its strip anew: slower, but with no memory of its own.
    Borrowed(Bytes),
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
                let (matrix, row) = (row / matrices.rows, row % matrices.rows);
                let strip = matrices.strip(matrix, row / STRIP_ROWS, &mut scratch);
                matrices.kernel.decode(strip, row % STRIP_ROWS, values, scratch);
            }
            Storage::State(_) => unreachable!("the graph gathers from no state"),
        }
    }

    /// The scratch that [`Tensor::decode_row`] takes, or a matmul's strip and kernel.
    pub(crate) fn scratch_bytes(&self) -> usize {
        match &self.storage {
            Storage::Matrices(matrices @ Matrices { form: Form::Borrowed(_), .. }) => {
                matrices.strip_bytes() + KERNEL_SCRATCH
            }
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

impl Matrices {
    pub(crate) fn borrowing(kernel: Box<dyn Kernel>, ty: Type, count: usize, bytes: Bytes) -> Self {
        Self { kernel, rows: ty.rows.bound() / count, row_bytes: ty.row_bytes(), form: Form::Borrowed(bytes) }
    }

    /// Packs every strip, and lets the source go.
    pub(crate) fn repack(self, slabs: &mut Slabs, pool: &mut Pool) -> Result<Self> {
        let Form::Borrowed(source) = &self.form else { return Ok(self) };
        let (strips, size) = (source.len() / (self.rows * self.row_bytes) * self.strips(), self.strip_bytes());
        let packed = slabs.take(strips * size)?;
        pool.run(strips, &|index, _| {
            // SAFETY: each task has a strip of its own.
            let strip = unsafe { packed.part_mut(index * size, size) };
            self.kernel.pack(self.source_rows(source, index / self.strips(), index % self.strips()), strip);
        });
        Ok(Self { form: Form::Packed(packed), ..self })
    }

    /// The strips of each matrix.
    pub(crate) fn strips(&self) -> usize {
        self.rows.div_ceil(STRIP_ROWS)
    }

    pub(crate) fn strip<'a, 's: 'a>(&'a self, matrix: usize, index: usize, scratch: &mut Scratch<'s>) -> &'a [u8] {
        let size = self.strip_bytes();
        match &self.form {
            // SAFETY: nothing writes a matrix once it is packed.
            Form::Packed(packed) => unsafe { packed.part((matrix * self.strips() + index) * size, size) },
            Form::Borrowed(source) => {
                let strip = scratch.take_slice(size);
                self.kernel.pack(self.source_rows(source, matrix, index), strip);
                strip
            }
        }
    }

    pub(crate) fn packed_address(&self, strip: usize) -> Option<*const u8> {
        let Form::Packed(packed) = &self.form else { return None };
        Some(packed.start().wrapping_add(strip * self.strip_bytes()))
    }

    fn strip_bytes(&self) -> usize {
        STRIP_ROWS * self.row_bytes
    }

    fn source_rows<'a>(&self, source: &'a [u8], matrix: usize, strip: usize) -> &'a [u8] {
        let first = strip * STRIP_ROWS;
        &source[(matrix * self.rows + first) * self.row_bytes..][..STRIP_ROWS.min(self.rows - first) * self.row_bytes]
    }
}
