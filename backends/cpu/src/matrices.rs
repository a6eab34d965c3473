//! The matrices of matmuls: their kernels, and their strips.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tensor_ir::{DType, Result, Type};

use crate::level::Level;
use crate::matmul::{KERNEL_SCRATCH, Kernel, PromptKernel, STRIP_ROWS, two_bit};
use crate::memory::{Region, Scratch, Slabs};
use crate::pool::Pool;
use crate::source::Source;

/// One matrix or several of equal size.
pub(crate) struct Matrices {
    pub(crate) kernel: Box<dyn Kernel>,
    /// A faster kernel for many tokens, which gives the same bits.
    pub(crate) prompt_kernel: Option<Box<dyn PromptKernel>>,
    /// The type that the kernels take. It is PQ2_0 for a Q2_0 matrix whose blocks pair up.
    pub(crate) dtype: DType,
    /// The rows of each matrix.
    pub(crate) rows: usize,
    strip_bytes: usize,
    /// The type and shape in which they came.
    ty: Type,
    form: Form,
}

enum Form {
    Packed {
        strips: Region,
        is_ternary: bool,
    },
    /// The rows as they came. Each use packs its strip anew: slower, but with no memory of its own.
    Unpacked(Source),
}

impl Matrices {
    /// Takes `count` matrices, and leaves them where they are.
    pub(crate) fn unpacked(level: &dyn Level, pool: &mut Pool, ty: Type, count: usize, source: Source) -> Result<Self> {
        // Looking reads the whole weight, which a run may never do to most experts.
        let is_paired = count == 1 && pairs_up(pool, ty, &source)?;
        let dtype = if is_paired { DType::PQ2_0 } else { ty.dtype };
        let rows = ty.rows.bound() / count;
        let kernel = level.matmul(dtype, rows)?;
        let strip_bytes = STRIP_ROWS * (ty.cols / dtype.block_len()) * dtype.block_bytes();
        Ok(Self { kernel, prompt_kernel: None, dtype, rows, strip_bytes, ty, form: Form::Unpacked(source) })
    }

    /// Packs every strip, and lets the source go.
    pub(crate) fn repack(self, slabs: &mut Slabs, pool: &mut Pool) -> Result<Self> {
        if let Form::Packed { .. } = self.form {
            return Ok(self);
        }
        let count = self.count() * self.strips();
        let size = self.strip_bytes();
        let strips = slabs.take(count * size)?;
        let is_ternary = AtomicBool::new(true);
        pool.reserve_scratch(self.packing_bytes(1))?;
        pool.try_run(count, &|index, mut scratch| {
            let strip = index % self.strips();
            let rows = self.source_rows(index / self.strips(), strip..strip + 1, &mut scratch)?;
            if is_ternary.load(Relaxed) && !two_bit::is_ternary(self.dtype, rows) {
                is_ternary.store(false, Relaxed);
            }
            // SAFETY: each task has a strip of its own.
            self.kernel.pack(rows, unsafe { strips.part_mut(index * size, size) });
            Ok(())
        })?;
        Ok(Self { form: Form::Packed { strips, is_ternary: is_ternary.into_inner() }, ..self })
    }

    /// Whether it is packed, and known to be [ternary](two_bit::is_ternary).
    pub(crate) fn is_ternary(&self) -> bool {
        matches!(self.form, Form::Packed { is_ternary: true, .. })
    }

    pub(crate) fn count(&self) -> usize {
        self.ty.rows.bound() / self.rows
    }

    pub(crate) fn cols(&self) -> usize {
        self.ty.cols
    }

    /// The strips of each matrix.
    pub(crate) fn strips(&self) -> usize {
        self.rows.div_ceil(STRIP_ROWS)
    }

    pub(crate) fn strip_bytes(&self) -> usize {
        self.strip_bytes
    }

    /// The scratch that a strip and its kernel take.
    pub(crate) fn scratch_bytes(&self) -> usize {
        match self.form {
            Form::Packed { .. } => KERNEL_SCRATCH,
            Form::Unpacked(_) => self.strip_bytes() + self.packing_bytes(1) + KERNEL_SCRATCH,
        }
    }

    /// Fails only if the strip has to be read from a file.
    pub(crate) fn strip<'a, 's: 'a>(
        &'a self,
        matrix: usize,
        index: usize,
        scratch: &mut Scratch<'s>,
    ) -> Result<&'a [u8]> {
        if let Form::Packed { .. } = self.form {
            return Ok(self.packed_strip(matrix, index));
        }
        let strip = scratch.take_slice(self.strip_bytes);
        self.pack(matrix, index..index + 1, strip, scratch.lend())?;
        Ok(strip)
    }

    /// A strip of matrices that are packed.
    #[inline]
    pub(crate) fn packed_strip(&self, matrix: usize, index: usize) -> &[u8] {
        &self.packed()[(matrix * self.strips() + index) * self.strip_bytes..][..self.strip_bytes]
    }

    /// Packs neighbouring strips of an unpacked matrix into the start of `packed`.
    pub(crate) fn pack(
        &self,
        matrix: usize,
        strips: Range<usize>,
        packed: &mut [u8],
        mut scratch: Scratch<'_>,
    ) -> Result<()> {
        let size = self.strip_bytes();
        let rows = self.source_rows(matrix, strips, &mut scratch)?;
        for (rows, strip) in rows.chunks(size).zip(packed.chunks_exact_mut(size)) {
            self.kernel.pack(rows, strip);
        }
        Ok(())
    }

    /// The scratch that [`Matrices::pack`] takes for this many strips.
    pub(crate) fn packing_bytes(&self, strips: usize) -> usize {
        let for_joining = if self.dtype == self.ty.dtype { 0 } else { strips * self.strip_bytes() };
        self.source().scratch_bytes(strips * STRIP_ROWS * self.ty.row_bytes()) + for_joining
    }

    /// The memory that holds the weights, packed or not.
    pub(crate) fn bytes(&self) -> &[u8] {
        if let Form::Unpacked(source) = &self.form { source.held() } else { self.packed() }
    }

    /// All strips, or nothing if they aren't packed.
    pub(crate) fn packed(&self) -> &[u8] {
        match &self.form {
            // SAFETY: nothing writes a matrix once it is packed.
            Form::Packed { strips, .. } => unsafe { strips.part(0, strips.len()) },
            Form::Unpacked(_) => &[],
        }
    }

    fn source(&self) -> &Source {
        match &self.form {
            Form::Unpacked(source) => source,
            Form::Packed { .. } => unreachable!("a matrix is packed once"),
        }
    }

    /// The rows of some strips, as blocks of the kernels' type.
    fn source_rows<'a, 's: 'a>(
        &'a self,
        matrix: usize,
        strips: Range<usize>,
        scratch: &mut Scratch<'s>,
    ) -> Result<&'a [u8]> {
        let first = strips.start * STRIP_ROWS;
        let count = (strips.len() * STRIP_ROWS).min(self.rows - first);
        let start = (matrix * self.rows + first) * self.ty.row_bytes();
        let rows = self.source().get(start..start + count * self.ty.row_bytes(), scratch)?;
        if self.dtype == self.ty.dtype {
            return Ok(rows);
        }
        let joined = scratch.take_slice(self.strip_bytes() / STRIP_ROWS * count);
        two_bit::join_pairs(rows, joined);
        Ok(joined)
    }
}

fn pairs_up(pool: &mut Pool, ty: Type, source: &Source) -> Result<bool> {
    const TASK_BYTES: usize = 4096 * two_bit::PAIR_BYTES;
    if ty.dtype != DType::Q2_0 || !ty.row_bytes().is_multiple_of(two_bit::PAIR_BYTES) {
        return Ok(false);
    }
    let holds = AtomicBool::new(true);
    pool.reserve_scratch(source.scratch_bytes(TASK_BYTES))?;
    pool.try_run(ty.bytes().div_ceil(TASK_BYTES), &|task, mut scratch| {
        let part = task * TASK_BYTES..ty.bytes().min((task + 1) * TASK_BYTES);
        if holds.load(Relaxed) && !two_bit::pairs_up(source.get(part, &mut scratch)?) {
            holds.store(false, Relaxed);
        }
        Ok(())
    })?;
    Ok(holds.into_inner())
}
