//! Q4_K: `d`, an f16 `d_min`, 12 bytes with a 6-bit `scale` and `min` for each group of 32, then 256 codes as
//! `Packed<4, 32>`. A value is `d * scale * code - d_min * min`.

use super::{Codec, ScaleFields, each_block};
use crate::bits::{Packed, f16_at, fill, write_scale};
use crate::grid::{Format, Levels, Scales, Scaling};

pub(super) const CODEC: Codec =
    Codec::new(|bytes, values| each_block(bytes, values, decode), ScaleFields::F16(&[0, 2])).with_format(&FORMAT);

const FORMAT: Format =
    Format { levels: Levels::Integers(0.0, 15.0), scaling: Scaling::GroupScalesAndMins { len: 32, most: 63.0 }, pack };

fn decode(block: &[u8; 144], values: &mut [f32; 256]) {
    scale_codes(block, values, |i| Packed::<4, 32>::get(&block[16..], i));
}

/// Applies the first 16 bytes of a block to its codes.
#[inline]
pub(super) fn scale_codes(block: &[u8], values: &mut [f32; 256], code: impl Fn(usize) -> u8) {
    let (d, d_min) = (f16_at(block, 0), f16_at(block, 2));
    for (group, values) in values.chunks_exact_mut(32).enumerate() {
        let (scale, min) = scale_and_min(&block[4..16], group);
        fill(values, |i| d * f32::from(scale) * f32::from(code(32 * group + i)) - d_min * f32::from(min));
    }
}

/// Four bytes hold the first four scales, and four the first four mins. The later groups have their top two bits
/// in what those bytes have to spare, and their low bits in the last four bytes.
fn scale_and_min(packed: &[u8], group: usize) -> (u8, u8) {
    let (scale, min, lows) = (packed[group % 4], packed[4 + group % 4], packed[8 + group % 4]);
    if group < 4 { (scale & 63, min & 63) } else { ((scale >> 6) << 4 | lows & 15, (min >> 6) << 4 | lows >> 4) }
}

fn pack(scales: &Scales, codes: &[u8], block: &mut [u8]) {
    Packed::<4, 32>::write_bits(pack_scales(scales, block), codes, 0);
}

/// Stores the first 16 bytes of a block, and returns the bytes after them.
pub(super) fn pack_scales<'a>(scales: &Scales, block: &'a mut [u8]) -> &'a mut [u8] {
    let (packed, codes) = write_scale(write_scale(block, scales.d), scales.d_min).split_at_mut(12);
    let (scales, mins) = (scales.scales.map(i8::cast_unsigned), scales.mins);
    for early in 0..4 {
        let late = early + 4;
        packed[early] = (scales[late] >> 4) << 6 | scales[early];
        packed[4 + early] = (mins[late] >> 4) << 6 | mins[early];
        packed[8 + early] = mins[late] << 4 | scales[late] & 15;
    }
    codes
}
