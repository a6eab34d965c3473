//! Activations as signed bytes, with a scale for each group of weights that has one.
//!
//! A group's largest value becomes 127, or less where an instruction set's 16-bit sums would overflow. A record is a
//! chunk's 256 bytes, and then a [`Group`] for each group in it.

use std::any::TypeId;

use super::Form;
use crate::simd::{LANES, Simd, at, at_mut};

/// The values in a chunk: one block of the widest formats.
pub(super) const CHUNK: usize = 256;

/// How a format's codes become weights: `scale·(code − ZERO) + min`, with a scale and a min for each group.
///
/// Sums may be 16 bits wide, with half a group in each, so `GROUP/2 · 127 · |code − ZERO|` must stay below 2¹⁵. Where
/// `ZERO` is too large for that, no code is further from it than zero is, and the activations are scaled to fit.
/// Codes that fill a byte are [`Signed`].
pub(super) trait Codes: 'static {
    const GROUP: usize;
    const ZERO: u8;
    const SIGNED: bool;
    const HAS_MIN: bool;

    /// A record is a chunk's bytes, and then a [`Group`] for each of its groups.
    const RECORD_BYTES: usize = CHUNK + CHUNK / Self::GROUP * GROUP_BYTES;

    /// The unpacked code of a weight of zero.
    fn zero<S: Simd>() -> u8 {
        if Self::SIGNED { S::SIGNED_OFFSET } else { Self::ZERO }
    }

    fn form() -> Form {
        Form { chunk: CHUNK, record_bytes: Self::RECORD_BYTES, encoding: TypeId::of::<Self>() }
    }
}

/// Codes from 0 to 127.
pub(super) struct Small<const GROUP: usize, const ZERO: u8, const HAS_MIN: bool = false>;
/// Any signed byte.
pub(super) struct Signed<const GROUP: usize>;

impl<const GROUP: usize, const ZERO: u8, const HAS_MIN: bool> Codes for Small<GROUP, ZERO, HAS_MIN> {
    const GROUP: usize = GROUP;
    const ZERO: u8 = ZERO;
    const SIGNED: bool = false;
    const HAS_MIN: bool = HAS_MIN;
}

impl<const GROUP: usize> Codes for Signed<GROUP> {
    const GROUP: usize = GROUP;
    const ZERO: u8 = 0;
    const SIGNED: bool = true;
    const HAS_MIN: bool = false;
}

const GROUP_BYTES: usize = 12;

/// What a record holds for one group beside its bytes.
#[derive(Clone, Copy)]
pub(super) struct Group {
    pub(super) scale: f32,
    /// What the integer sums start from, which cancels the codes' offset.
    pub(super) start: u32,
    /// The sum of the rounded activations, for formats with a min.
    pub(super) total: f32,
}

impl Group {
    #[inline(always)]
    pub(super) fn read(record: &[u8], group: usize) -> Self {
        let fields: &[u8; GROUP_BYTES] = at(record, CHUNK + group * GROUP_BYTES);
        Self {
            scale: f32::from_ne_bytes(*at(fields, 0)),
            start: u32::from_ne_bytes(*at(fields, 4)),
            total: f32::from_ne_bytes(*at(fields, 8)),
        }
    }

    #[inline(always)]
    fn write(self, record: &mut [u8], group: usize) {
        let fields = [self.scale.to_bits(), self.start, self.total.to_bits()];
        *at_mut::<u8, GROUP_BYTES>(record, CHUNK + group * GROUP_BYTES) = bytemuck::cast(fields);
    }
}

/// The factor that takes `largest` to `limit`, and the scale that undoes it.
///
/// `probe` is any sum of the values. If it isn't finite the scale is NaN, so that rounding can't hide a broken input.
#[inline(always)]
pub(super) fn step(largest: f32, limit: f32, probe: f32) -> (f32, f32) {
    let factor = if largest > 1e-30 { limit / largest } else { 0.0 };
    (factor, largest * (1.0 / limit) + probe * 0.0)
}

/// Marks the products that go to a narrow sum's high half.
const HIGH: [[f32; 4]; 4] = [[0.0, 0.0, 1.0, 1.0]; 4];

/// The whole number that a group's `largest` value may become, such that no narrow sum overflows.
#[inline(always)]
fn narrow_limit<S: Simd, C: Codes>(s: S, values: &[f32], largest: f32) -> f32 {
    let mut sizes = s.splat(0.0);
    for values in values.as_chunks().0 {
        sizes = s.add(sizes, s.abs(s.load(values)));
    }
    let high = s.sum(s.mul(sizes, s.load(&bytemuck::cast(HIGH))));
    let low = s.sum(sizes) - high;
    // Rounding can add a half to each of a sum's activations.
    let room = f32::from(i16::MAX / i16::from(C::ZERO)) - (C::GROUP / 4) as f32;
    (room * (largest / f32::max(low, high))).floor().min(127.0)
}

#[inline(always)]
pub(super) fn quantize<S: Simd, C: Codes>(s: S, values: &[f32], record: &mut [u8]) {
    let zero = i32::from(C::zero::<S>());

    for (group, values) in values.chunks_exact(C::GROUP).enumerate() {
        let [mut largest, mut largest_pair, mut probe] = [s.splat(0.0); 3];
        for values in values.as_chunks().0 {
            let values = s.load(values);
            largest = s.max(largest, s.abs(values));
            largest_pair = s.max(largest_pair, s.abs(s.add(values, s.swap_lanes(values, 1))));
            probe = s.add(probe, values);
        }
        let largest = s.greatest(largest);
        let mut limit = 127.0;
        if const { S::SATURATES_PAIRS && C::SIGNED } {
            // This costs a third of a bit on even values, and next to nothing beside an outlier, which stays exact.
            limit = f32::max(63.0, (limit * (largest / s.greatest(largest_pair))).floor().min(limit));
        }
        if const { S::NARROW_SUMS && C::GROUP / 2 * 127 * C::ZERO as usize > i16::MAX as usize } {
            limit = narrow_limit::<S, C>(s, values, largest);
        }
        let (factor, scale) = step(largest, limit, s.sum(probe));

        let mut sums = s.splat_32(0);
        for (index, values) in values.as_chunks().0.iter().enumerate() {
            let rounded = s.round(s.mul(s.load(values), s.splat(factor)));
            *at_mut(record, group * C::GROUP + index * LANES) = s.to_i8(rounded);
            sums = s.add_32(sums, rounded);
        }
        let total = s.sum(s.to_float(sums));
        let start = if S::NARROW_SUMS && !C::SIGNED {
            let high = s.sum(s.mul(s.to_float(sums), s.load(&bytemuck::cast(HIGH))));
            let half = |sum: f32| u32::from((sum as i32).wrapping_mul(-zero) as u16);
            half(high) << 16 | half(total - high)
        } else {
            (total as i32).wrapping_mul(-zero) as u32
        };
        Group { scale, start, total: total * scale }.write(record, group);
    }
}
