//! Q2_0: `d`, then 64 codes as `Packed<2, 1>`. A value is `(code - 1) * d`.

use super::{Codec, ScaleFields, each_block};
use crate::bits::{Packed, f16_at, fill, first_extreme, inverse, write_scale};
use crate::grid::{Format, Levels, Scales, Scaling};

pub(super) const CODEC: Codec = Codec::new(|bytes, values| each_block(bytes, values, decode), ScaleFields::F16(&[0]))
    .with_format(&FORMAT)
    .with_encoder(|values, bytes| each_block(values, bytes, encode))
    .with_unpacker(unpack);

type Codes = Packed<2, 1>;

pub(super) const FORMAT: Format = Format { levels: Levels::Integers(-1.0, 2.0), scaling: Scaling::Scale, pack };

fn decode(block: &[u8; 18], values: &mut [f32; 64]) {
    decode_any_width(block, values);
}

#[inline]
pub(super) fn decode_any_width(block: &[u8], values: &mut [f32]) {
    let d = f16_at(block, 0);
    fill(values, |i| (f32::from(Codes::get(&block[2..], i)) - 1.0) * d);
}

/// The largest magnitude is the scale: exact for ternary weights, and ruinous for others. Values that came from
/// a block with all four codes get that block back.
fn encode(values: &[f32; 64], block: &mut [u8; 18]) {
    let extreme = first_extreme(values);
    let is_exact = |d: f32| values.iter().all(|value| [-d, 0.0, d, 2.0 * d].contains(value));
    let d = if !is_exact(extreme.abs()) && is_exact(extreme / 2.0) { extreme / 2.0 } else { extreme.abs() };
    let inverse = inverse(d);
    Codes::write(write_scale(block, d), values, |value| ((value * inverse).round() + 1.0).min(3.0) as u8);
}

/// For a block of any width.
pub(super) fn unpack(block: &[u8], codes: &mut [u8]) -> f32 {
    for (four, &byte) in codes.as_chunks_mut().0.iter_mut().zip(&block[2..]) {
        let halves = u32::from(byte) | u32::from(byte) << 12;
        *four = ((halves | halves << 6) & 0x0303_0303).to_le_bytes();
    }
    f16_at(block, 0)
}

/// For a block of any width.
fn pack(scales: &Scales, codes: &[u8], block: &mut [u8]) {
    for (byte, &four) in write_scale(block, scales.d).iter_mut().zip(codes.as_chunks().0) {
        let spread = u32::from_le_bytes(four) & 0x0303_0303;
        let halves = spread | spread >> 6;
        *byte = (halves | halves >> 12) as u8;
    }
}
