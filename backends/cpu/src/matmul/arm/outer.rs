//! The prompt kernel on SME's outer products.
//!
//! Several cores may share one SME unit, and it is slow at anything but outer products. So it only computes a chunk's
//! integer sums, and stores them. Each core unpacks before that and scales after it, with the other kernels' arithmetic.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable, cast, cast_slice};
use tensor_ir::DType;

use super::one_hot::OneHot;
use crate::matmul::activations::{CHUNK, Codes, Group};
use crate::matmul::formats::Format;
use crate::matmul::formats::linear::{Q4_0, Q8_0};
use crate::matmul::formats::low_bit::Q2_0;
use crate::matmul::integer::{Integer, Unpacked, add_group};
use crate::matmul::{KERNEL_SCRATCH, Lookahead, PromptKernel, PromptTask, STRIP_ROWS, Sums};
use crate::memory::Scratch;
use crate::simd::neon::Neon;
use crate::simd::sme::{Dots, Sme, TOKENS, TokenQuads};
use crate::simd::{LANES, Simd, at, kernel};

/// The quads in a chunk.
pub(super) const QUADS: usize = CHUNK / 4;
/// The most groups in a chunk. No type with this kernel has groups of fewer than 32.
const GROUPS: usize = 8;

/// How a type's strips and records become signed bytes, chunk by chunk.
pub(super) trait Operands: Send + Sync + 'static {
    /// Its groups are counted in those bytes.
    type Codes: Codes;
    /// The bytes of a strip in a whole chunk.
    const CHUNK_BYTES: usize;
    const RECORD_BYTES: usize;

    fn unpack(&self, chunk: &[u8], into: &mut Unpacked<'_>);
    fn quad(record: &[u8], quad: usize) -> [u8; 4];
    fn group(record: &[u8], group: usize) -> Group;
}

impl<F: Format> Operands for Integer<Neon<true>, F> {
    type Codes = F::Codes;
    const CHUNK_BYTES: usize = STRIP_ROWS * CHUNK / F::DTYPE.block_len() * F::DTYPE.block_bytes();
    const RECORD_BYTES: usize = F::Codes::RECORD_BYTES;

    fn unpack(&self, chunk: &[u8], into: &mut Unpacked<'_>) {
        Integer::unpack(self, chunk, into);
    }

    #[inline(always)]
    fn quad(record: &[u8], quad: usize) -> [u8; 4] {
        *at(record, 4 * quad)
    }

    #[inline(always)]
    fn group(record: &[u8], group: usize) -> Group {
        Group::read(record, group)
    }
}

/// The kernel for a matrix that has been packed as `dtype`, if the level and the type have one.
pub(in crate::matmul) fn sme_kernel<S: Simd>(s: S, dtype: DType) -> Option<Box<dyn PromptKernel>> {
    let i8mm = s.i8mm()?;
    let sme = Sme::detect(i8mm)?;
    let s = i8mm.neon();
    Some(match dtype {
        DType::Q1_0 => Box::new(Outer { s, sme, operands: OneHot(s) }),
        DType::Q2_0 => Box::new(Outer { s, sme, operands: Integer(s, PhantomData::<Q2_0<64>>) }),
        DType::PQ2_0 => Box::new(Outer { s, sme, operands: Integer(s, PhantomData::<Q2_0<128>>) }),
        DType::Q4_0 => Box::new(Outer { s, sme, operands: Integer(s, PhantomData::<Q4_0>) }),
        DType::Q8_0 => Box::new(Outer { s, sme, operands: Integer(s, PhantomData::<Q8_0>) }),
        _ => return None,
    })
}

struct Outer<O> {
    s: Neon<true>,
    sme: Sme,
    operands: O,
}

/// One chunk's activations, with the tokens side by side.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Columns {
    quads: [TokenQuads; QUADS],
    starts: [[u32; GROUPS]; TOKENS],
    scales: [[f32; GROUPS]; TOKENS],
}

impl Columns {
    /// Missing tokens keep whatever was there. Their sums go unused.
    fn fill<O: Operands>(&mut self, records: &[u8], tokens: usize) {
        for (token, record) in records.chunks_exact(O::RECORD_BYTES).take(tokens.min(TOKENS)).enumerate() {
            for (index, quads) in self.quads.iter_mut().enumerate() {
                quads[token] = O::quad(record, index);
            }
            for index in 0..CHUNK / O::Codes::GROUP {
                let group = O::group(record, index);
                self.starts[token][index] = group.start;
                self.scales[token][index] = group.scale;
            }
        }
    }
}

impl<O: Operands> PromptKernel for Outer<O> {
    fn name(&self) -> &'static str {
        "sme"
    }

    fn always_wins(&self) -> bool {
        false
    }

    fn tile_tokens(&self) -> usize {
        TOKENS
    }

    /// A guess, since SME has never been timed: a tile that is two thirds full pays if the kernel is half as fast again.
    fn fewest_tokens(&self) -> usize {
        22
    }

    fn scratch_bytes(&self, strips: usize) -> usize {
        size_of::<Columns>() + size_of::<[Dots; GROUPS]>() + strips * size_of::<[Sums; TOKENS]>() + KERNEL_SCRATCH
    }

    fn multiply(&self, task: PromptTask<'_>, mut scratch: Scratch<'_>) {
        let columns: &mut Columns = scratch.take();
        let dots: &mut [Dots; GROUPS] = scratch.take();
        let sums: &mut [[Sums; TOKENS]] = scratch.take_slice(task.strips.len() / task.strip_bytes);
        let mut unpacked = Unpacked::new(scratch);
        sums.as_flattened_mut().fill(Sums::default());

        for (index, start) in (0..task.strip_bytes).step_by(O::CHUNK_BYTES).enumerate() {
            let end = task.strip_bytes.min(start + O::CHUNK_BYTES);
            let quads = (end - start) * QUADS / O::CHUNK_BYTES;
            let dots = &mut dots[..4 * quads / O::Codes::GROUP];
            columns.fill::<O>(task.records.chunk(index), task.tokens);
            for (strip, sums) in task.strips.chunks_exact(task.strip_bytes).zip(&mut *sums) {
                let chunk = &strip[start..end];
                self.operands.unpack(chunk, &mut unpacked);
                self.sme.multiply(cast_slice(&unpacked.codes[..quads]), &columns.quads[..quads], dots);
                let next = chunk.as_ptr().wrapping_add(task.strip_bytes);
                let ahead = Lookahead { next, step_bytes: chunk.len().div_ceil(task.tokens) };
                scale::<O::Codes>(self.s, dots, unpacked.scales, columns, &mut sums[..task.tokens], ahead);
            }
        }

        for (index, sums) in sums.iter().enumerate() {
            (task.store)(index, &sums[..task.tokens]);
        }
    }
}

/// Adds a chunk's integer sums to the float sums, group by group.
fn scale<C: Codes>(
    s: Neon<true>,
    dots: &[Dots],
    scales: &[Sums],
    columns: &Columns,
    sums: &mut [Sums],
    ahead: Lookahead,
) {
    const { assert!(!C::HAS_MIN) };
    kernel!(s, {
        let mut ahead = ahead;
        let no_min = s.splat(0.0);
        for (token, sums) in sums.iter_mut().enumerate().take(TOKENS) {
            ahead.step();
            let mut totals = sums.map(|sums| s.load(&sums));
            for (index, (dots, scales)) in dots.iter().zip(scales).enumerate().take(GROUPS) {
                let group =
                    Group { scale: columns.scales[token][index], start: columns.starts[token][index], total: 0.0 };
                for (panel, total) in totals.iter_mut().enumerate() {
                    let dots = s.add_32(s.load_bytes(at(&dots[token], 4 * LANES * panel)), s.splat_32(group.start));
                    *total = add_group::<_, C>(s, *total, dots, s.load(&scales[panel]), no_min, group);
                }
            }
            *sums = cast(totals);
        }
    });
}
