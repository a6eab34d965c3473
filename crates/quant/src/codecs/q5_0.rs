//! Q5_0: `d`, the top bits of 32 codes as `Packed<1, 1>`, then their low bits as `Packed<4, 16>`.
//! A value is `(code - 16) * d`.

use super::{Codec, ScaleFields, each_block};
use crate::bits::{Packed, f16_at, fill, write_scale};
use crate::grid::{Format, Levels, Scales, Scaling};

pub(super) const CODEC: Codec = Codec::new(|bytes, values| each_block(bytes, values, decode), ScaleFields::F16(&[0]))
    .with_wide_field(2, 4)
    .with_format(&FORMAT);

const FORMAT: Format = Format { levels: Levels::Integers(-16.0, 15.0), scaling: Scaling::Scale, pack };

fn decode(block: &[u8; 22], values: &mut [f32; 32]) {
    let d = f16_at(block, 0);
    fill(values, |i| (code(&block[2..], i) - 16.0) * d);
}

#[inline]
pub(super) fn code(codes: &[u8], index: usize) -> f32 {
    f32::from(Packed::<1, 1>::get(codes, index) << 4 | Packed::<4, 16>::get(&codes[4..], index))
}

fn pack(scales: &Scales, codes: &[u8], block: &mut [u8]) {
    pack_codes(write_scale(block, scales.d), codes);
}

pub(super) fn pack_codes(bytes: &mut [u8], codes: &[u8]) {
    Packed::<1, 1>::write_bits(&mut bytes[..4], codes, 4);
    Packed::<4, 16>::write_bits(&mut bytes[4..], codes, 0);
}
