//! Q5_1: `d`, an f16 `min`, then 32 codes as in Q5_0. A value is `code * d + min`.

use super::q5_0::{code, pack_codes};
use super::{Codec, ScaleFields, each_block};
use crate::bits::{f16_at, fill, write_scale};
use crate::grid::{Format, Levels, Scales, Scaling};

pub(super) const CODEC: Codec =
    Codec::new(|bytes, values| each_block(bytes, values, decode), ScaleFields::F16(&[0, 2]))
        .with_wide_field(4, 4)
        .with_format(&FORMAT);

const FORMAT: Format = Format { levels: Levels::Integers(0.0, 31.0), scaling: Scaling::ScaleAndMin, pack };

fn decode(block: &[u8; 24], values: &mut [f32; 32]) {
    let (d, min) = (f16_at(block, 0), f16_at(block, 2));
    fill(values, |i| code(&block[4..], i) * d + min);
}

fn pack(scales: &Scales, codes: &[u8], block: &mut [u8]) {
    pack_codes(write_scale(write_scale(block, scales.d), -scales.d_min), codes);
}
