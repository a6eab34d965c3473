//! Q4_1: `d`, an f16 `min`, then 32 codes as `Packed<4, 16>`. A value is `code * d + min`.

use super::{Codec, ScaleFields, each_block};
use crate::bits::{Packed, f16_at, fill, write_scale};
use crate::grid::{Format, Levels, Scales, Scaling};

pub(super) const CODEC: Codec =
    Codec::new(|bytes, values| each_block(bytes, values, decode), ScaleFields::F16(&[0, 2])).with_format(&FORMAT);

const FORMAT: Format = Format { levels: Levels::Integers(0.0, 15.0), scaling: Scaling::ScaleAndMin, pack };

fn decode(block: &[u8; 20], values: &mut [f32; 32]) {
    let (d, min) = (f16_at(block, 0), f16_at(block, 2));
    fill(values, |i| f32::from(Packed::<4, 16>::get(&block[4..], i)) * d + min);
}

fn pack(scales: &Scales, codes: &[u8], block: &mut [u8]) {
    Packed::<4, 16>::write_bits(write_scale(write_scale(block, scales.d), -scales.d_min), codes, 0);
}
