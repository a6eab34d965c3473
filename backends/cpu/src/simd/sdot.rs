//! Arm's 8-bit dot products and matrix products, as inline assembly because their intrinsics aren't stable.

use std::arch::aarch64::*;
use std::arch::asm;

use bytemuck::cast;

use super::neon::{Neon, each};

/// A vector of 32-bit lanes.
pub(crate) type Words = [int32x4_t; 4];

#[target_feature(enable = "dotprod")]
#[inline]
fn sdot<const QUAD: usize>(mut sums: int32x4_t, codes: int32x4_t, activations: int32x4_t) -> int32x4_t {
    // SAFETY: the feature is enabled, and the instruction touches only its operands.
    unsafe {
        asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.4b[{}]",
            inout(vreg) sums, in(vreg) codes, in(vreg) activations, const QUAD,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

#[target_feature(enable = "i8mm")]
#[inline]
fn smmla(mut sums: int32x4_t, codes: int32x4_t, activations: int32x4_t) -> int32x4_t {
    // SAFETY: as in `sdot`.
    unsafe {
        asm!(
            "smmla {:v}.4s, {:v}.16b, {:v}.16b",
            inout(vreg) sums, in(vreg) activations, in(vreg) codes,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

/// Dot products with one of the four quads in `activations`. `quad` should be a constant.
///
/// # Safety
/// The processor has `dotprod`.
#[inline(always)]
pub(super) unsafe fn by_element(sums: Words, codes: Words, activations: int32x4_t, quad: usize) -> Words {
    // SAFETY: the caller's promise.
    unsafe {
        match quad {
            0 => each!(sdot::<0>, sums, codes; activations),
            1 => each!(sdot::<1>, sums, codes; activations),
            2 => each!(sdot::<2>, sums, codes; activations),
            _ => each!(sdot::<3>, sums, codes; activations),
        }
    }
}

/// Above this, a 16-bit number's high byte would have to be 128.
pub(crate) const LARGEST_TO_SPLIT: i16 = 127 * 256 + 127;

/// Products of 16-bit numbers that are split into `256·high + low`, both signed bytes.
///
/// A low byte of 128 or more reads as 256 less, so the high byte gets one more to make up for it.
impl Neon<true> {
    super::intrinsics! {
        /// The low bytes and the high bytes of four lanes of two numbers in each of two registers. A lane then has
        /// the first number of each, and the second of each.
        pub(crate) fn split_numbers(first: &[u8; 16], second: &[u8; 16]) -> [int32x4_t; 2] {
            let first = vld1q_u8(first.as_ptr());
            let second = vld1q_u8(second.as_ptr());
            let low = vtrn1q_u8(first, second);
            cast([low, vsraq_n_u8::<7>(vtrn2q_u8(first, second), low)])
        }

        /// Two quads of low bytes and two of high bytes, of eight numbers, in the order of such a lane.
        pub(crate) fn split_factors(numbers: [u8; 16]) -> [u8; 16] {
            const ORDER: [u8; 16] = [0, 4, 2, 6, 8, 12, 10, 14, 1, 5, 3, 7, 9, 13, 11, 15];
            let raised = vaddq_s16(cast(numbers), vdupq_n_s16(128));
            cast(vqtbl1q_u8(cast(veorq_s16(raised, vdupq_n_s16(128))), cast(ORDER)))
        }

        /// One register of [`super::Simd::dot_quad`]. `quad` should be a constant.
        pub(crate) fn dot_register(sums: int32x4_t, codes: int32x4_t, quads: &[u8; 16], quad: usize) -> int32x4_t {
            by_element([sums; 4], [codes; 4], cast(*quads), quad)[0]
        }
    }
}

/// Proves that the processor has matrix products. They work on *squares*: a register with two rows' values for one
/// token, and then the same rows' for the next token. A vector of squares covers eight rows.
#[derive(Clone, Copy)]
pub(crate) struct I8mm(pub(super) Neon<true>);

#[target_feature(enable = "neon,dotprod,i8mm")]
#[inline(never)]
fn with_i8mm<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

impl I8mm {
    #[inline(always)]
    pub(crate) fn neon(self) -> Neon<true> {
        self.0
    }

    /// Runs `kernel` with the feature, in a function of its own.
    #[inline(always)]
    pub(crate) fn enable<R>(self, kernel: impl FnOnce() -> R) -> R {
        // SAFETY: `self` proves that the features are present.
        unsafe { with_i8mm(kernel) }
    }

    super::intrinsics! {
        /// Adds to squares the products of eight codes of each of eight rows and eight activations of each of two tokens.
        pub(crate) fn dot_squares(sums: Words, codes: Words, activations: &[u8; 16]) -> Words {
            each!(smmla, sums, codes; vreinterpretq_s32_u8(vld1q_u8(activations.as_ptr())))
        }

        /// Joins two quads of 16 rows into eight codes a row: the first eight rows, and the others.
        pub(crate) fn zip_quads(first: Words, second: Words) -> [Words; 2] {
            let low = each!(vzip1q_s32, first, second);
            let high = each!(vzip2q_s32, first, second);
            [[low[0], high[0], low[1], high[1]], [low[2], high[2], low[3], high[3]]]
        }

        /// Alternates the halves of two registers. It turns two tokens' values into squares, and back.
        pub(crate) fn zip_halves(first: [u8; 16], second: [u8; 16]) -> [[u8; 16]; 2] {
            cast([vzip1q_u64(cast(first), cast(second)), vzip2q_u64(cast(first), cast(second))])
        }

        /// Squares of eight rows' values, the same for both tokens.
        pub(crate) fn by_row(values: &[f32; 8]) -> [float32x4_t; 4] {
            cast(each!(vdupq_n_f64, cast::<_, [f64; 4]>(*values)))
        }

        /// One square, the same for all rows.
        pub(crate) fn by_token(square: &[u32; 4]) -> Words {
            [vreinterpretq_s32_u32(vld1q_u32(square.as_ptr())); 4]
        }
    }
}
