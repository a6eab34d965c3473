//! TQ1_0: 256 base-3 digits, then `d`. A value is `(digit - 1) * d`.
//!
//! The digits are [`trits`] in runs of 32, 16 and 4 bytes, with 5, 5 and 4 digits in each byte.

use super::{Codec, ScaleFields, each_block, trits};
use crate::bits::{f16_at, write_scale};
use crate::grid::{Format, Levels, Scales, Scaling};

pub(super) const CODEC: Codec = Codec::new(|bytes, values| each_block(bytes, values, decode), ScaleFields::F16(&[52]))
    .with_format(&FORMAT)
    .with_unpacker(unpack);

const FORMAT: Format = Format { levels: Levels::Integers(-1.0, 1.0), scaling: Scaling::Scale, pack };

fn decode(block: &[u8; 54], values: &mut [f32; 256]) {
    let mut digits = [0; 256];
    let d = unpack(block, &mut digits);
    trits::scale(&digits, d, values);
}

fn unpack(block: &[u8], digits: &mut [u8]) -> f32 {
    trits::unpack::<32>(&block[..32], &mut digits[..160]);
    trits::unpack::<16>(&block[32..48], &mut digits[160..240]);
    trits::unpack::<4>(&block[48..52], &mut digits[240..256]);
    f16_at(block, 52)
}

fn pack(scales: &Scales, digits: &[u8], block: &mut [u8]) {
    trits::pack::<32>(&digits[..160], &mut block[..32]);
    trits::pack::<16>(&digits[160..240], &mut block[32..48]);
    trits::pack::<4>(&digits[240..256], &mut block[48..52]);
    write_scale(&mut block[52..], scales.d);
}
