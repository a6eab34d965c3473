//! PTQ1_0: 128 base-3 digits, then `d`. A value is `(digit - 1) * d`.
//!
//! The digits are [`trits`] in runs of 16, 8 and 2 bytes, with 5, 5 and 4 digits in each byte.

use super::{Codec, ScaleFields, each_block, trits};
use crate::bits::{f16_at, write_scale};
use crate::grid::{Format, Levels, Scales, Scaling};

pub(super) const CODEC: Codec = Codec::new(|bytes, values| each_block(bytes, values, decode), ScaleFields::F16(&[26]))
    .with_format(&FORMAT)
    .with_unpacker(unpack);

const FORMAT: Format = Format { levels: Levels::Integers(-1.0, 1.0), scaling: Scaling::Scale, pack };

fn decode(block: &[u8; 28], values: &mut [f32; 128]) {
    let mut digits = [0; 128];
    let d = unpack(block, &mut digits);
    trits::scale(&digits, d, values);
}

fn unpack(block: &[u8], digits: &mut [u8]) -> f32 {
    trits::unpack::<16>(&block[..16], &mut digits[..80]);
    trits::unpack::<8>(&block[16..24], &mut digits[80..120]);
    trits::unpack::<2>(&block[24..26], &mut digits[120..128]);
    f16_at(block, 26)
}

fn pack(scales: &Scales, digits: &[u8], block: &mut [u8]) {
    trits::pack::<16>(&digits[..80], &mut block[..16]);
    trits::pack::<8>(&digits[80..120], &mut block[16..24]);
    trits::pack::<2>(&digits[120..128], &mut block[24..26]);
    write_scale(&mut block[26..], scales.d);
}
