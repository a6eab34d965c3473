//! How each quantized type unpacks. The layouts themselves are described in `brisq-quant`.

mod grid;
mod k_quants;
mod linear;
pub(super) mod low_bit;
mod nonlinear;

use std::marker::PhantomData;
use std::ops::Range;

use tensor_ir::DType;

use super::Kernel;
use super::activations::Codes;
use super::integer::Integer;
use super::panel::Block;
use crate::simd::Simd;

/// A weight format, as the integer kernel sees it: each method works on one block of 16 rows, a row to a lane.
pub(super) trait Format: Send + Sync + 'static {
    const DTYPE: DType;
    /// The bytes of a block that are interleaved four at a time. The others go two at a time.
    const WORDS: Range<usize>;
    type Codes: Codes;
    /// Whether a few tokens get a loop of their own. Rare types go through the sweep, which keeps the binary small.
    const STREAMS: bool = !matches!(
        Self::DTYPE,
        DType::IQ1_S | DType::IQ1_M | DType::IQ2_XXS | DType::IQ2_XS | DType::IQ2_S | DType::IQ3_XXS | DType::IQ3_S
    ) && !matches!(Self::DTYPE, DType::TQ1_0 | DType::NVFP4 | DType::Q4_1 | DType::Q5_1);

    /// Reorders the bits of the word at `offset` while packing, if that makes unpacking cheaper.
    #[inline(always)]
    fn arrange(_offset: usize, word: u32) -> u32 {
        word
    }

    /// The codes of weights `4·quad` to `4·quad + 3`, a byte each.
    fn quad<S: Simd>(block: Block<'_, S>, quad: usize) -> S::I;

    /// A group's scale. Most blocks start with their only one.
    #[inline(always)]
    fn scale<S: Simd>(block: Block<'_, S>, _group: usize) -> S::F {
        block.f16(0)
    }

    /// What is added to each of a group's weights.
    #[inline(always)]
    fn min<S: Simd>(block: Block<'_, S>, _group: usize) -> S::F {
        block.s.splat(0.0)
    }
}

pub(super) fn kernel<S: Simd>(s: S, dtype: DType) -> Option<Box<dyn Kernel>> {
    macro_rules! first_match {
        ($($format:ty),*) => {$(
            if dtype == <$format>::DTYPE {
                return Some(Box::new(Integer::<S, $format>(s, PhantomData)));
            }
        )*};
    }
    if const { !S::PREFERS_LOOKUP } {
        first_match!(low_bit::Q1_0<true>);
    }
    first_match!(low_bit::Q2_0<64>, low_bit::Q2_0<128>, low_bit::Ptq1_0, low_bit::Tq1_0, low_bit::Tq2_0);
    first_match!(linear::Q4_0, linear::Q4_1, linear::Q5_0, linear::Q5_1, linear::Q8_0);
    first_match!(k_quants::Q2K, k_quants::Q3K, k_quants::Q4K, k_quants::Q5K, k_quants::Q6K);
    first_match!(nonlinear::Iq4Nl, nonlinear::Iq4Xs, nonlinear::Mxfp4, nonlinear::Nvfp4);
    first_match!(grid::Iq1S, grid::Iq1M, grid::Iq2Xxs, grid::Iq2Xs, grid::Iq2S, grid::Iq3Xxs, grid::Iq3S);
    None
}

/// A quad of codes of `BITS` bits, in the layout of most formats: a run of `RUN` bytes from `start` holds its first
/// `RUN` codes in the lowest bits of each byte, the next `RUN` above them, and so on. Then the next run follows.
#[inline(always)]
fn planes<S: Simd, const BITS: usize, const RUN: usize>(block: Block<'_, S>, start: usize, quad: usize) -> S::I {
    let (plane, per_byte) = (4 * quad / RUN, 8 / BITS);
    block.codes(start + plane / per_byte * RUN + 4 * quad % RUN, plane % per_byte * BITS, BITS)
}

/// Exchanges the bits in `mask` with those `distance` places above them.
#[inline(always)]
fn swap_bits(word: u32, mask: u32, distance: u32) -> u32 {
    let differing = (word >> distance ^ word) & mask;
    word ^ differing ^ differing << distance
}

/// Spreads each four neighbouring bits over the four bytes, for [`spread_bit`].
#[inline(always)]
fn spread_bits(word: u32) -> u32 {
    swap_bits(swap_bits(word, 0x0000_cccc, 14), 0x00aa_00aa, 7)
}

/// A quad of single bits from the word at `offset`, which [`spread_bits`] has arranged.
#[inline(always)]
fn spread_bit<S: Simd>(block: Block<'_, S>, offset: usize, quad: usize) -> S::I {
    block.codes(offset, quad % 2 * 4 + quad / 2, 1)
}

/// `high·2^shift + low`, where they share no bit.
#[inline(always)]
fn join<S: Simd>(s: S, high: S::I, shift: usize, low: S::I) -> S::I {
    s.or(s.shl(high, shift), low)
}

/// `factor·(number + offset)`.
#[inline(always)]
fn times<S: Simd>(s: S, factor: S::F, number: S::I, offset: f32) -> S::F {
    let number = s.to_float(number);
    s.mul(factor, if offset == 0.0 { number } else { s.add(number, s.splat(offset)) })
}

/// Implements [`Format`]. Each method is given as `name(block, s, index) => body`.
macro_rules! weight_format {
    ($(#[$doc:meta])* $name:ident $(<const $param:ident: $kind:ty>)?: $dtype:expr, words $words:expr, $codes:ty;
     $(arrange($offset:pat, $word:ident) => $arranged:expr;)?
     quad($quad_block:ident, $quad_s:pat, $quad:ident) => $quad_body:expr;
     $(scale($scale_block:ident, $scale_s:pat, $scale_group:pat) => $scale:expr;)?
     $(min($min_block:ident, $min_s:pat, $min_group:pat) => $min:expr;)?
    ) => {
        $(#[$doc])*
        pub(in crate::matmul) struct $name $(<const $param: $kind>)?;

        impl $(<const $param: $kind>)? super::Format for $name $(<$param>)? {
            const DTYPE: tensor_ir::DType = $dtype;
            const WORDS: std::ops::Range<usize> = $words;
            type Codes = $codes;

            $(#[inline(always)]
            fn arrange($offset: usize, $word: u32) -> u32 {
                $arranged
            })?

            #[inline(always)]
            fn quad<S: Simd>($quad_block: Block<'_, S>, $quad: usize) -> S::I {
                let $quad_s = $quad_block.s;
                $quad_body
            }

            $(#[inline(always)]
            fn scale<S: Simd>($scale_block: Block<'_, S>, $scale_group: usize) -> S::F {
                let $scale_s = $scale_block.s;
                $scale
            })?

            $(#[inline(always)]
            fn min<S: Simd>($min_block: Block<'_, S>, $min_group: usize) -> S::F {
                let $min_s = $min_block.s;
                $min
            })?
        }
    };
}
use weight_format;
