//! How each quantized type unpacks. The layouts themselves are described in `brisq-quant`.
//!
//! A format reads a [`Block`] with the byte offsets of GGUF's layout, and gets that field of 16 rows at once. Most are
//! written with [`weight_format!`], which takes the type, the range of bytes that hold words, the [`Codes`], and a line
//! for each method of [`Format`] that differs from its default.

mod grid;
mod k_quants;
pub(super) mod linear;
pub(super) mod low_bit;
mod nonlinear;
mod trits;

use std::marker::PhantomData;
use std::ops::Range;

use tensor_ir::DType;

use super::activations::Codes;
use super::integer::Integer;
use super::panel::Block;
use super::tables::Tables;
use super::{Kernel, PromptKernel};
use crate::simd::{Simd, at, unroll};

/// Room for the [`Format::INDICES`] of one block.
pub(super) type Indices = [[u8; 64]; 64];

/// A weight format, as the integer kernel sees it: each method works on one block of 16 rows, a row to a lane.
pub(super) trait Format: Send + Sync + 'static {
    const DTYPE: DType;
    /// The bytes of a block that are interleaved four at a time. The others go two at a time.
    const WORDS: Range<usize>;
    type Codes: Codes;
    /// Whether tiles of a few tokens get loops of their own, as one token does. Types that are rare or long to unpack
    /// take them through the sweep, which keeps the binary small.
    const STREAMS_TILES: bool = !matches!(Self::DTYPE, DType::NVFP4 | DType::Q4_1 | DType::Q5_1);
    /// How many indices into a grid a block has, if they are wider than a byte. They are put together before any is
    /// looked up, since a lookup stalls on an index that has only just been stored.
    const INDICES: usize = 0;

    /// The word at `offset` of a row's block. A format may put it together from several, if that makes unpacking cheaper.
    #[inline(always)]
    fn word(block: &[u8], offset: usize) -> [u8; 4] {
        *at(block, offset)
    }

    /// Reorders the bits of the word at `offset` while packing, if that makes unpacking cheaper.
    #[inline(always)]
    fn arrange(_offset: usize, word: u32) -> u32 {
        word
    }

    /// One of a block's [`Format::INDICES`], a row to a lane.
    #[inline(always)]
    fn index<S: Simd>(block: Block<'_, S>, _index: usize) -> S::I {
        block.s.splat_32(0)
    }

    /// Calls `take` with each *quad* of a group, in any order: its index `i` in the group, and the codes of weights
    /// `4·i` to `4·i + 3`, a byte each.
    fn unpack<S: Simd>(block: Block<'_, S>, indices: &Indices, group: usize, take: impl FnMut(usize, S::I));

    /// Four times a quad's codes, if they are below four and that spares a shift. Exactly the odd quads have them
    /// then, a group has a multiple of 16 quads, and [`Format::unpack`] gives the quads in order.
    #[inline(always)]
    fn fourfold<S: Simd>(_block: Block<'_, S>, _quad: usize) -> Option<S::I> {
        None
    }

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
    first_match!(low_bit::Q2_0<64>, low_bit::Q2_0<128>, low_bit::Tq2_0, trits::Ptq1_0, trits::Tq1_0);
    first_match!(linear::Q4_0, linear::Q4_1, linear::Q5_0, linear::Q5_1, linear::Q8_0);
    first_match!(k_quants::Q2K, k_quants::Q3K, k_quants::Q4K, k_quants::Q5K, k_quants::Q6K);
    first_match!(nonlinear::Iq4Nl, nonlinear::Iq4Xs, nonlinear::Mxfp4, nonlinear::Nvfp4);
    first_match!(grid::Iq1S, grid::Iq1M, grid::Iq2Xxs, grid::Iq2Xs, grid::Iq2S, grid::Iq3Xxs, grid::Iq3S);
    None
}

/// The kernel for many tokens of a ternary matrix that has been packed as `dtype`.
pub(super) fn tables_kernel<S: Simd>(s: S, dtype: DType) -> Option<Box<dyn PromptKernel>> {
    Some(match dtype {
        DType::PQ2_0 => Box::new(Tables::<S, low_bit::Q2_0<128>>(s, PhantomData)),
        DType::TQ2_0 => Box::new(Tables::<S, low_bit::Tq2_0>(s, PhantomData)),
        DType::PTQ1_0 => Box::new(Tables::<S, trits::Ptq1_0>(s, PhantomData)),
        DType::TQ1_0 => Box::new(Tables::<S, trits::Tq1_0>(s, PhantomData)),
        _ => return None,
    })
}

/// [`Format::unpack`] for a format that unpacks each quad apart. `codes` takes a quad's index in the block.
#[inline(always)]
fn each_quad<S: Simd, C: Codes>(group: usize, mut take: impl FnMut(usize, S::I), codes: impl Fn(usize) -> S::I) {
    unroll!(if S::IS_NATIVE, quad < C::GROUP / 4 => take(quad, codes(group * C::GROUP / 4 + quad)));
}

/// A quad of codes of `BITS` bits, in the layout of most formats: a run of `RUN` bytes from `start` holds its first
/// `RUN` codes in the lowest bits of each byte, the next `RUN` above them, and so on. Then the next run follows.
#[inline(always)]
fn planes<S: Simd, const BITS: usize, const RUN: usize>(block: Block<'_, S>, start: usize, quad: usize) -> S::I {
    let plane = 4 * quad / RUN;
    let per_byte = 8 / BITS;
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
     $(fourfold($fourfold_block:ident, $fourfold_s:pat, $fourfold_quad:ident) => $fourfold:expr;)?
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
            fn unpack<S: Simd>($quad_block: Block<'_, S>, _: &super::Indices, group: usize, take: impl FnMut(usize, S::I)) {
                let $quad_s = $quad_block.s;
                super::each_quad::<S, Self::Codes>(group, take, #[inline(always)] |$quad| $quad_body);
            }

            $(#[inline(always)]
            fn fourfold<S: Simd>($fourfold_block: Block<'_, S>, $fourfold_quad: usize) -> Option<S::I> {
                let $fourfold_s = $fourfold_block.s;
                $fourfold
            })?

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
