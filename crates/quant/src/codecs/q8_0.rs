//! Q8_0: `d`, then 32 signed bytes. A value is `code * d`.

use super::{Codec, ScaleFields, each_block};
use crate::bits::{f16_at, fill, first_extreme, inverse, write_scale};
use crate::grid::{Format, Levels, Scales, Scaling};

pub(super) const CODEC: Codec = Codec::new(|bytes, values| each_block(bytes, values, decode), ScaleFields::F16(&[0]))
    .with_format(&FORMAT)
    .with_encoder(|values, bytes| each_block(values, bytes, encode));

/// -128 is left out, as kernels that move signs between operands cannot negate it.
const FORMAT: Format = Format { levels: Levels::Integers(-127.0, 127.0), scaling: Scaling::Scale, pack };

fn decode(block: &[u8; 34], values: &mut [f32; 32]) {
    let d = f16_at(block, 0);
    fill(values, |i| f32::from(block[2 + i].cast_signed()) * d);
}

fn encode(values: &[f32; 32], block: &mut [u8; 34]) {
    let d = first_extreme(values).abs() / 127.0;
    let inverse = inverse(d);
    for (code, value) in write_scale(block, d).iter_mut().zip(values) {
        *code = ((value * inverse).round() as i8).cast_unsigned();
    }
}

fn pack(scales: &Scales, codes: &[u8], block: &mut [u8]) {
    for (byte, code) in write_scale(block, scales.d).iter_mut().zip(codes) {
        *byte = code.wrapping_sub(127);
    }
}
