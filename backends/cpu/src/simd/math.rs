//! Elementary functions on vectors, to within about 10⁻⁶ of the larger of the result and one.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use super::Simd;

#[inline(always)]
fn polynomial<S: Simd, const N: usize>(s: S, x: S::F, highest_first: [f32; N]) -> S::F {
    let mut sum = s.splat(highest_first[0]);
    for &coefficient in &highest_first[1..] {
        sum = s.mul_add(sum, x, s.splat(coefficient));
    }
    sum
}

/// `eˣ`. It is exactly zero from -88 down, and it stays finite.
#[inline(always)]
pub(crate) fn exp<S: Simd>(s: S, x: S::F) -> S::F {
    // ln 2 in two parts, the first so short that its multiples are exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
    let x = s.min(s.splat(88.0), s.max(s.splat(-88.0), x));
    let exponent = s.round(s.mul(x, s.splat(LOG2_E)));
    let n = s.to_float(exponent);
    let rest = s.mul_add(n, s.splat(-LN_2_LOW), s.mul_add(n, s.splat(-LN_2_HIGH), x));
    let series = polynomial(s, rest, [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0]);
    s.mul(series, powers_of_two(s, exponent))
}

/// `2ˣ` for `x` up to 127, to within 4·10⁻⁶ of the result. It is exact at zero, and exactly zero from -127 down.
/// Masked attention relies on both.
#[inline(always)]
pub(crate) fn exp2<S: Simd>(s: S, x: S::F) -> S::F {
    // Adding this rounds to a whole number, and leaves its biased exponent in the lowest bits.
    const SHIFT: f32 = ((3 << 22) + 127) as f32;
    let x = s.max(s.splat(-127.0), x);
    let shifted = s.add(x, s.splat(SHIFT));
    let rest = s.sub(x, s.sub(shifted, s.splat(SHIFT)));
    let series = polynomial(s, rest, [0.009_582_854, 0.055_906_426, 0.240_240_99, 0.693_124_2, 1.0]);
    s.mul(series, s.with_bits(s.shl(s.to_bits(shifted), 23)))
}

/// For exponents from -126 to 127.
#[inline(always)]
pub(crate) fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits(((exponent + 127) as u32) << 23)
}

/// [`power_of_two`] for each lane. It is zero for -127.
#[inline(always)]
pub(crate) fn powers_of_two<S: Simd>(s: S, exponents: S::I) -> S::F {
    s.with_bits(s.shl(s.add_32(exponents, s.splat_32(127)), 23))
}

/// `x·sigmoid(y)`.
#[inline(always)]
pub(crate) fn times_sigmoid<S: Simd>(s: S, x: S::F, y: S::F) -> S::F {
    s.div(x, s.add(s.splat(1.0), exp(s, s.sub(s.splat(0.0), y))))
}

/// Its error is absolute, not relative, near zero.
#[inline(always)]
pub(crate) fn tanh<S: Simd>(s: S, x: S::F) -> S::F {
    s.sub(times_sigmoid(s, s.splat(2.0), s.add(x, x)), s.splat(1.0))
}

#[inline(always)]
pub(crate) fn gelu_tanh<S: Simd>(s: S, x: S::F) -> S::F {
    const TWICE_ROOT_2_OVER_PI: f32 = 1.595_769;
    let cubic = s.mul(x, polynomial(s, s.mul(x, x), [0.044_715 * TWICE_ROOT_2_OVER_PI, TWICE_ROOT_2_OVER_PI]));
    times_sigmoid(s, x, cubic)
}

/// `max(x, 0) − |x|·erfc(|x|/√2)/2`, with erfc by formula 7.1.26 of Abramowitz and Stegun.
#[inline(always)]
pub(crate) fn gelu<S: Simd>(s: S, x: S::F) -> S::F {
    let size = s.abs(x);
    let t = s.div(s.splat(1.0), polynomial(s, size, [0.327_591_1 * FRAC_1_SQRT_2, 1.0]));
    let series = polynomial(s, t, [1.061_405_4, -1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6, 0.0]);
    let erfc = s.mul(series, exp(s, s.mul(s.mul(x, x), s.splat(-0.5))));
    s.mul_add(s.mul(size, s.splat(-0.5)), erfc, s.max(s.splat(0.0), x))
}

/// `ln(1 + eˣ)`, as `max(x, 0) + 2·artanh(u/(u + 2))` with `u = e^−|x|`.
#[inline(always)]
pub(crate) fn softplus<S: Simd>(s: S, x: S::F) -> S::F {
    let u = exp(s, s.sub(s.splat(0.0), s.abs(x)));
    let z = s.div(u, s.add(u, s.splat(2.0)));
    let series = polynomial(s, s.mul(z, z), [2.0 / 13.0, 2.0 / 11.0, 2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0]);
    s.mul_add(z, series, s.max(s.splat(0.0), x))
}
