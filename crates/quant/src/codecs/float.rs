//! F32, F16, BF16 and I32: one little-endian number for each value.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::{Codec, ScaleFields, each_block};

pub(super) const F32: Codec = Codec::new(decode_f32, ScaleFields::None).with_wide_field(0, 4).with_encoder(encode_f32);
pub(super) const F16: Codec = Codec::new(decode_f16, ScaleFields::None).with_wide_field(0, 2).with_encoder(encode_f16);
pub(super) const BF16: Codec =
    Codec::new(decode_bf16, ScaleFields::None).with_wide_field(0, 2).with_encoder(encode_bf16);
pub(super) const I32: Codec = Codec::new(decode_i32, ScaleFields::None).with_wide_field(0, 4);

/// F16 goes through a buffer of this many values, because `half` converts slices with vector instructions.
const F16_RUN: usize = 256;

fn decode_f32(bytes: &[u8], values: &mut [f32]) {
    each_block(bytes, values, |bytes, [value]| *value = f32::from_le_bytes(*bytes));
}

fn encode_f32(values: &[f32], bytes: &mut [u8]) {
    each_block(values, bytes, |[value], bytes| *bytes = value.to_le_bytes());
}

fn decode_bf16(bytes: &[u8], values: &mut [f32]) {
    each_block(bytes, values, |bytes, [value]| *value = bf16::from_le_bytes(*bytes).to_f32());
}

fn encode_bf16(values: &[f32], bytes: &mut [u8]) {
    each_block(values, bytes, |[value], bytes| *bytes = bf16::from_f32(*value).to_le_bytes());
}

fn decode_i32(bytes: &[u8], values: &mut [f32]) {
    each_block(bytes, values, |bytes, [value]| *value = i32::from_le_bytes(*bytes) as f32);
}

fn decode_f16(bytes: &[u8], values: &mut [f32]) {
    let mut buffer = [f16::ZERO; F16_RUN];
    for (bytes, values) in bytes.chunks(2 * F16_RUN).zip(values.chunks_mut(F16_RUN)) {
        let halves = &mut buffer[..values.len()];
        each_block(bytes, halves, |bytes, [half]| *half = f16::from_le_bytes(*bytes));
        halves.convert_to_f32_slice(values);
    }
}

fn encode_f16(values: &[f32], bytes: &mut [u8]) {
    let mut buffer = [f16::ZERO; F16_RUN];
    for (values, bytes) in values.chunks(F16_RUN).zip(bytes.chunks_mut(2 * F16_RUN)) {
        let halves = &mut buffer[..values.len()];
        halves.convert_from_f32_slice(values);
        each_block(halves, bytes, |[half], bytes| *bytes = half.to_le_bytes());
    }
}
