//! 64-bit Arm's NEON, and optionally its dot products. A vector is four registers.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};
use std::mem::transmute;

use bytemuck::cast;

use super::sdot::{self, I8mm};
use super::{LANES, Simd, at, intrinsics};

/// The matrix instructions are a field rather than a parameter: only a few loops have a use for them, and the rest of the
/// machine code is shared.
#[derive(Clone, Copy)]
pub(crate) struct Neon<const DOT: bool> {
    has_i8mm: bool,
}

impl<const DOT: bool> Neon<DOT> {
    pub(crate) fn detect() -> Option<Self> {
        let base = cfg!(target_endian = "little") && is_aarch64_feature_detected!("neon");
        (base && (!DOT || is_aarch64_feature_detected!("dotprod"))).then_some(Self { has_i8mm: false })
    }
}

impl Neon<true> {
    pub(crate) fn detect_i8mm() -> Option<Self> {
        Self::detect().and(crate::machine::has_i8mm().then_some(Self { has_i8mm: true }))
    }
}

#[target_feature(enable = "neon")]
#[inline(never)]
fn with_neon<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

#[target_feature(enable = "neon,dotprod")]
#[inline(never)]
fn with_dotprod<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

/// Applies an intrinsic to all four registers of each operand, with any further argument the same for all.
macro_rules! each {
    ($op:expr, $($operand:expr),* $(; $shared:expr)?) => {[
        $op($($operand[0]),* $(, $shared)?),
        $op($($operand[1]),* $(, $shared)?),
        $op($($operand[2]),* $(, $shared)?),
        $op($($operand[3]),* $(, $shared)?),
    ]};
}
pub(super) use each;

/// Likewise for an intrinsic that sees other lanes in the same bits.
macro_rules! each_as {
    ($lanes:ty, $op:expr, $($operand:expr),* $(; $shared:expr)?) => {
        cast(each!($op, $(cast::<_, [$lanes; 4]>($operand)),* $(; $shared)?))
    };
}

/// A widening multiply of both halves of two registers. Given intrinsics, the compiler loads the halves apart, and
/// spends instructions on moving them.
macro_rules! widening {
    ($op:literal, $direction:tt, $low:expr, $high:expr, $a:expr, $b:expr) => {
        asm!(
            concat!($op, " {0:v}.8h, {2:v}.8b, {3:v}.8b"),
            concat!($op, "2 {1:v}.8h, {2:v}.16b, {3:v}.16b"),
            $direction(vreg) $low, $direction(vreg) $high, in(vreg) $a, in(vreg) $b,
            options(pure, nomem, nostack, preserves_flags),
        )
    };
}

/// The products of neighbouring codes and activations, two to each 16-bit lane, plus any `sums`.
///
/// A widening multiply gives one product to a lane, so even and odd bytes are taken apart first. The compiler does that
/// once for all the tokens of a tile.
#[target_feature(enable = "neon")]
#[inline]
fn add_pairs(sums: Option<[int16x8_t; 4]>, codes: [int8x16_t; 4], activations: &[u8; 4]) -> [int16x8_t; 4] {
    let both = vreinterpretq_s8_u32(vdupq_n_u32(u32::from_le_bytes(*activations)));
    let even_factors = vuzp1q_s8(both, both);
    let odd_factors = vuzp2q_s8(both, both);
    let mut result = sums.unwrap_or([vdupq_n_s16(0); 4]);
    for ([low, high], &[first, second]) in result.as_chunks_mut().0.iter_mut().zip(codes.as_chunks().0) {
        let even = vuzp1q_s8(first, second);
        let odd = vuzp2q_s8(first, second);
        // SAFETY: the feature is enabled, and the instructions touch only their operands.
        unsafe {
            match sums {
                Some(_) => widening!("smlal", inout, *low, *high, even, even_factors),
                None => widening!("smull", out, *low, *high, even, even_factors),
            }
            widening!("smlal", inout, *low, *high, odd, odd_factors);
        }
    }
    result
}

/// Half of [`Simd::dot_16`]. Given intrinsics, the compiler broadcasts each factor, and moves the high halves down.
#[target_feature(enable = "neon")]
#[inline]
fn add_pairs_16([mut low, mut high]: [int32x4_t; 2], pairs: [int16x8_t; 2], factors: &[u8; 4]) -> [int32x4_t; 2] {
    // SAFETY: the feature is enabled, and the instructions touch only their operands.
    unsafe {
        asm!(
            "smlal {low:v}.4s, {even:v}.4h, {factors:v}.h[0]",
            "smlal2 {high:v}.4s, {even:v}.8h, {factors:v}.h[0]",
            "smlal {low:v}.4s, {odd:v}.4h, {factors:v}.h[1]",
            "smlal2 {high:v}.4s, {odd:v}.8h, {factors:v}.h[1]",
            low = inout(vreg) low,
            high = inout(vreg) high,
            even = in(vreg) vuzp1q_s16(pairs[0], pairs[1]),
            odd = in(vreg) vuzp2q_s16(pairs[0], pairs[1]),
            factors = in(vreg_low16) f32::from_le_bytes(*factors),
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    [low, high]
}

#[target_feature(enable = "neon")]
#[inline]
fn pin(mut a: int32x4_t) -> int32x4_t {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {:v} */", inout(vreg) a, options(nomem, nostack, preserves_flags)) };
    a
}

#[target_feature(enable = "neon")]
#[inline]
fn digit_8(mut fractions: uint8x16_t, bases: &[u8]) -> uint8x16_t {
    let (&last, earlier) = bases.split_last().expect("a digit has a base");
    for &base in earlier {
        fractions = vmulq_u8(fractions, vdupq_n_u8(base));
    }
    let low = vmull_u8(vget_low_u8(fractions), vdup_n_u8(last));
    let high = vmull_high_u8(fractions, vdupq_n_u8(last));
    vuzp2q_u8(cast(low), cast(high))
}

impl<const DOT: bool> Simd for Neon<DOT> {
    type F = [float32x4_t; 4];
    type I = [int32x4_t; 4];

    const TILE_PANELS: usize = 1;
    const TILE_TOKENS: usize = if DOT { 3 } else { 2 };
    // With dot products, attention has tiles of its own.
    const TILE_QUERIES: usize = if DOT { 1 } else { 4 };
    const NARROW_SUMS: bool = !DOT;
    // One token takes under half the instructions this way. Only batches with `smmla` would do better without.
    const PREFERS_LOOKUP: bool = true;
    const PREFERS_TABLES: bool = !DOT;
    const HAS_SDOT: bool = DOT;

    intrinsics! {
        fn splat(value: f32) -> Self::F { [vdupq_n_f32(value); 4] }
        fn load(values: &[f32; LANES]) -> Self::F { each!(vld1q_f32, quarters(values)) }
        fn load_f16(bytes: &[u8; 2 * LANES]) -> Self::F {
            let [low, high] = cast(*bytes);
            let quarters = [vget_low_u16(low), vget_high_u16(low), vget_low_u16(high), vget_high_u16(high)];
            each!(vcvt_f32_f16, transmute::<[uint16x4_t; 4], [float16x4_t; 4]>(quarters))
        }
        fn to_array(a: Self::F) -> [f32; LANES] { cast(a) }
        fn add(a: Self::F, b: Self::F) -> Self::F { each!(vaddq_f32, a, b) }
        fn sub(a: Self::F, b: Self::F) -> Self::F { each!(vsubq_f32, a, b) }
        fn mul(a: Self::F, b: Self::F) -> Self::F { each!(vmulq_f32, a, b) }
        fn div(a: Self::F, b: Self::F) -> Self::F { each!(vdivq_f32, a, b) }
        fn mul_add(a: Self::F, b: Self::F, c: Self::F) -> Self::F { each!(vfmaq_f32, c, a, b) }
        // Neither `fmax` nor `fmaxnm` gives `b` for a NaN on either side.
        fn max(a: Self::F, b: Self::F) -> Self::F { let wins = each!(vcgtq_f32, a, b); each!(vbslq_f32, wins, a, b) }
        fn min(a: Self::F, b: Self::F) -> Self::F { let wins = each!(vcltq_f32, a, b); each!(vbslq_f32, wins, a, b) }
        fn sum(a: Self::F) -> f32 {
            let four = vaddq_f32(vaddq_f32(a[0], a[2]), vaddq_f32(a[1], a[3]));
            vpadds_f32(vadd_f32(vget_low_f32(four), vget_high_f32(four)))
        }
        fn greatest(a: Self::F) -> f32 { vmaxnmvq_f32(vmaxnmq_f32(vmaxnmq_f32(a[0], a[2]), vmaxnmq_f32(a[1], a[3]))) }
        fn round(a: Self::F) -> Self::I { each!(vcvtnq_s32_f32, a) }
        fn to_float(a: Self::I) -> Self::F { each!(vcvtq_f32_s32, a) }
        fn to_bits(a: Self::F) -> Self::I { cast(a) }
        fn with_bits(a: Self::I) -> Self::F { cast(a) }

        fn splat_32(word: u32) -> Self::I { [vdupq_n_s32(word as i32); 4] }
        fn load_bytes(bytes: &[u8; 4 * LANES]) -> Self::I { cast(each!(vld1q_u8, quarters(bytes))) }
        fn load_i8(bytes: &[u8; LANES]) -> Self::I {
            let low = vmovl_s8(vget_low_s8(cast(*bytes)));
            let high = vmovl_high_s8(cast(*bytes));
            [vmovl_s16(vget_low_s16(low)), vmovl_high_s16(low), vmovl_s16(vget_low_s16(high)), vmovl_high_s16(high)]
        }
        fn load_u16(bytes: &[u8; 2 * LANES]) -> Self::I {
            let [low, high] = cast(*bytes);
            cast([vmovl_u16(vget_low_u16(low)), vmovl_high_u16(low), vmovl_u16(vget_low_u16(high)), vmovl_high_u16(high)])
        }
        fn to_bytes(a: Self::I) -> [u8; 4 * LANES] { cast(a) }
        fn to_i8(a: Self::I) -> [u8; LANES] {
            let a: [int16x8_t; 4] = cast(a);
            cast(vuzp1q_s8(cast(vuzp1q_s16(a[0], a[1])), cast(vuzp1q_s16(a[2], a[3]))))
        }
        fn and(a: Self::I, b: Self::I) -> Self::I { each!(vandq_s32, a, b) }
        fn or(a: Self::I, b: Self::I) -> Self::I { each!(vorrq_s32, a, b) }
        fn xor(a: Self::I, b: Self::I) -> Self::I { each!(veorq_s32, a, b) }
        fn shl(a: Self::I, bits: usize) -> Self::I { each!(vshlq_s32, a; vdupq_n_s32(bits as i32)) }
        fn shr(a: Self::I, bits: usize) -> Self::I { each_as!(uint32x4_t, vshlq_u32, a; vdupq_n_s32(-(bits as i32))) }
        fn sar(a: Self::I, bits: usize) -> Self::I { each!(vshlq_s32, a; vdupq_n_s32(-(bits as i32))) }
        // Shifting bytes rather than words lets the compiler drop the mask of a byte's top field.
        fn field_8(a: Self::I, shift: usize, bits: usize) -> Self::I {
            let shifted = each!(vshlq_u8, cast::<_, [uint8x16_t; 4]>(a); vdupq_n_s8(-(shift as i8)));
            cast(each!(vandq_u8, shifted; vdupq_n_u8((1 << bits) - 1)))
        }
        fn add_8(a: Self::I, b: Self::I) -> Self::I { each_as!(uint8x16_t, vaddq_u8, a, b) }
        fn add_16(a: Self::I, b: Self::I) -> Self::I { each_as!(uint16x8_t, vaddq_u16, a, b) }
        fn sub_16(a: Self::I, b: Self::I) -> Self::I { each_as!(uint16x8_t, vsubq_u16, a, b) }
        fn add_32(a: Self::I, b: Self::I) -> Self::I { each!(vaddq_s32, a, b) }
        fn average_8(a: Self::I, b: Self::I) -> Self::I { each_as!(uint8x16_t, vrhaddq_u8, a, b) }
        fn lookup(table: &[u8; 16], indices: Self::I) -> Self::I {
            each_as!(uint8x16_t, vqtbl1q_u8, [vld1q_u8(table.as_ptr()); 4], indices)
        }
        fn digit_8(fractions: Self::I, bases: &[u8]) -> Self::I { each_as!(uint8x16_t, digit_8, fractions; bases) }
        fn scale_i8(bytes: &[u8; 2 * LANES], factors: Self::I) -> Self::I {
            let widened = each!(vmovl_s8, cast::<_, [int8x8_t; 4]>(*bytes));
            each_as!(int16x8_t, vmulq_s16, widened, factors)
        }

        fn dot_16(sums: Self::I, pairs: Self::I, factors: &[u8; 4]) -> Self::I {
            let pairs: [int16x8_t; 4] = cast(pairs);
            let [a, b] = add_pairs_16([sums[0], sums[1]], [pairs[0], pairs[1]], factors);
            let [c, d] = add_pairs_16([sums[2], sums[3]], [pairs[2], pairs[3]], factors);
            [a, b, c, d]
        }
        fn dot(sums: Self::I, codes: Self::I, activations: &[u8; 4]) -> Self::I {
            if const { DOT } {
                sdot::by_element(sums, codes, vdupq_n_s32(i32::from_le_bytes(*activations)), 0)
            } else {
                cast(add_pairs(Some(cast(sums)), cast(codes), activations))
            }
        }
        fn in_order(a: Self::I) -> Self::I { each!(pin, a) }
        fn widen(sums: Self::I) -> Self::I { if DOT { sums } else { each_as!(int16x8_t, vpaddlq_s16, sums) } }
        fn dot_signed(sums: Self::I, codes: Self::I, activations: &[u8; 4]) -> Self::I {
            if const { DOT } {
                sdot::by_element(sums, codes, vdupq_n_s32(i32::from_le_bytes(*activations)), 0)
            } else {
                // No activation is -128, so two products fit 16 bits.
                let pairs = add_pairs(None, cast(codes), activations);
                each!(vpadalq_s16, sums, pairs)
            }
        }
    }

    #[inline(always)]
    fn dot_quad(self, sums: Self::I, codes: Self::I, activations: &[u8; 16], quad: usize) -> Self::I {
        if const { DOT } {
            // SAFETY: `detect` found the feature.
            unsafe { sdot::by_element(sums, codes, cast(*activations), quad) }
        } else {
            self.dot_signed(sums, codes, at(activations, 4 * quad))
        }
    }

    #[inline(always)]
    fn enable<R>(self, kernel: impl FnOnce() -> R) -> R {
        // SAFETY: `detect` found these features.
        unsafe { if const { DOT } { with_dotprod(kernel) } else { with_neon(kernel) } }
    }

    #[inline(always)]
    fn dotprod(self) -> Option<Neon<true>> {
        DOT.then_some(Neon { has_i8mm: self.has_i8mm })
    }

    #[inline(always)]
    fn i8mm(self) -> Option<I8mm> {
        self.has_i8mm.then_some(I8mm(Neon { has_i8mm: true }))
    }
}

/// Where each register's part of a vector starts.
#[inline(always)]
fn quarters<T, const N: usize>(items: &[T; N]) -> [*const T; 4] {
    [items.as_ptr(), items[N / 4..].as_ptr(), items[N / 2..].as_ptr(), items[N / 4 * 3..].as_ptr()]
}
