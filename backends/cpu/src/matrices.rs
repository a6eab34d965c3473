//! The matrices of matmuls: their kernels, and their strips.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tensor_ir::{Bytes, DType, Result, Type};

use crate::level::Level;
use crate::matmul::{KERNEL_SCRATCH, Kernel, PromptKernel, STRIP_ROWS, two_bit};
use crate::memory::{Region, Scratch, Slabs};
use crate::pool::Pool;

/// One matrix or several of equal size.
pub(crate) struct Matrices {
    pub(crate) kernel: Box<dyn Kernel>,
    /// A faster kernel for many tokens, which gives the same bits.
    pub(crate) prompt_kernel: Option<Box<dyn PromptKernel>>,
    /// The type that the kernels take. It is PQ2_0 for a Q2_0 matrix whose blocks pair up.
    pub(crate) dtype: DType,
    /// The rows of each matrix.
    pub(crate) rows: usize,
    source: Type,
    form: Form,
}

enum Form {
    Packed {
        strips: Region,
        is_ternary: bool,
    },
    /// The rows as they came. Each use packs its strip anew: slower, but with no memory of its own.
    Borrowed(Bytes),
}

impl Matrices {
    /// Takes `count` matrices, and leaves them where they are.
    pub(crate) fn borrowing(
        level: &dyn Level,
        pool: &mut Pool,
        source: Type,
        count: usize,
        bytes: Bytes,
    ) -> Result<Self> {
        // Looking reads the whole weight, which a run may never do to most experts.
        let is_paired = count == 1 && pairs_up(pool, source, &bytes);
        let dtype = if is_paired { DType::PQ2_0 } else { source.dtype };
        let rows = source.rows.bound() / count;
        Ok(Self {
            kernel: level.matmul(dtype, rows)?,
            prompt_kernel: None,
            dtype,
            rows,
            source,
            form: Form::Borrowed(bytes),
        })
    }

    /// Packs every strip, and lets the source go.
    pub(crate) fn repack(self, slabs: &mut Slabs, pool: &mut Pool) -> Result<Self> {
        let Form::Borrowed(source) = &self.form else { return Ok(self) };
        let count = self.source.rows.bound() / self.rows * self.strips();
        let size = self.strip_bytes();
        let strips = slabs.take(count * size)?;
        let is_ternary = AtomicBool::new(true);
        pool.reserve_scratch(self.joining_bytes())?;
        pool.run(count, &|index, mut scratch| {
            let rows = self.source_rows(source, index / self.strips(), index % self.strips(), &mut scratch);
            if is_ternary.load(Relaxed) && !two_bit::is_ternary(self.dtype, rows) {
                is_ternary.store(false, Relaxed);
            }
            // SAFETY: each task has a strip of its own.
            self.kernel.pack(rows, unsafe { strips.part_mut(index * size, size) });
        });
        Ok(Self { form: Form::Packed { strips, is_ternary: is_ternary.into_inner() }, ..self })
    }

    /// Whether it is packed, and known to be [ternary](two_bit::is_ternary).
    pub(crate) fn is_ternary(&self) -> bool {
        matches!(self.form, Form::Packed { is_ternary: true, .. })
    }

    pub(crate) fn cols(&self) -> usize {
        self.source.cols
    }

    /// The strips of each matrix.
    pub(crate) fn strips(&self) -> usize {
        self.rows.div_ceil(STRIP_ROWS)
    }

    pub(crate) fn strip_bytes(&self) -> usize {
        STRIP_ROWS * (self.source.cols / self.dtype.block_len()) * self.dtype.block_bytes()
    }

    /// The scratch that a strip and its kernel take.
    pub(crate) fn scratch_bytes(&self) -> usize {
        match self.form {
            Form::Packed { .. } => KERNEL_SCRATCH,
            Form::Borrowed(_) => self.strip_bytes() + self.joining_bytes() + KERNEL_SCRATCH,
        }
    }

    pub(crate) fn strip<'a, 's: 'a>(&'a self, matrix: usize, index: usize, scratch: &mut Scratch<'s>) -> &'a [u8] {
        let size = self.strip_bytes();
        let Form::Borrowed(source) = &self.form else {
            return &self.packed()[(matrix * self.strips() + index) * size..][..size];
        };
        let strip = scratch.take_slice(size);
        self.kernel.pack(self.source_rows(source, matrix, index, &mut scratch.lend()), strip);
        strip
    }

    /// The memory that holds the weights, packed or not.
    pub(crate) fn bytes(&self) -> &[u8] {
        if let Form::Borrowed(source) = &self.form { source } else { self.packed() }
    }

    /// All strips, or nothing if they aren't packed.
    pub(crate) fn packed(&self) -> &[u8] {
        match &self.form {
            // SAFETY: nothing writes a matrix once it is packed.
            Form::Packed { strips, .. } => unsafe { strips.part(0, strips.len()) },
            Form::Borrowed(_) => &[],
        }
    }

    /// The scratch that [`Matrices::source_rows`] takes.
    fn joining_bytes(&self) -> usize {
        if self.dtype == self.source.dtype { 0 } else { self.strip_bytes() }
    }

    /// The rows of a strip, as blocks of the kernels' type.
    fn source_rows<'a, 's: 'a>(
        &self,
        source: &'a [u8],
        matrix: usize,
        strip: usize,
        scratch: &mut Scratch<'s>,
    ) -> &'a [u8] {
        let first = strip * STRIP_ROWS;
        let count = STRIP_ROWS.min(self.rows - first);
        let row_bytes = self.source.row_bytes();
        let rows = &source[(matrix * self.rows + first) * row_bytes..][..count * row_bytes];
        if self.dtype == self.source.dtype {
            return rows;
        }
        let joined = scratch.take_slice(self.strip_bytes() / STRIP_ROWS * count);
        two_bit::join_pairs(rows, joined);
        joined
    }
}

fn pairs_up(pool: &mut Pool, ty: Type, bytes: &[u8]) -> bool {
    const TASK_BYTES: usize = 4096 * two_bit::PAIR_BYTES;
    if ty.dtype != DType::Q2_0 || !ty.row_bytes().is_multiple_of(two_bit::PAIR_BYTES) {
        return false;
    }
    let holds = AtomicBool::new(true);
    pool.run(bytes.len().div_ceil(TASK_BYTES), &|task, _| {
        let part = &bytes[task * TASK_BYTES..bytes.len().min((task + 1) * TASK_BYTES)];
        if holds.load(Relaxed) && !two_bit::pairs_up(part) {
            holds.store(false, Relaxed);
        }
    });
    holds.into_inner()
}
