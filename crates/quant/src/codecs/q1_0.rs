//! Q1_0: `d`, then 128 signs as `Packed<1, 1>`. A set bit is `d`, and a clear one is `-d`.

use super::{Codec, ScaleFields, each_block};
use crate::bits::{Packed, f16_at, fill, write_scale};
use crate::grid::{Format, Levels, Scales, Scaling};

pub(super) const CODEC: Codec = Codec::new(|bytes, values| each_block(bytes, values, decode), ScaleFields::F16(&[0]))
    .with_format(&FORMAT)
    .with_encoder(|values, bytes| each_block(values, bytes, encode));

type Signs = Packed<1, 1>;

const FORMAT: Format = Format { levels: Levels::Signs, scaling: Scaling::Scale, pack };

fn decode(block: &[u8; 18], values: &mut [f32; 128]) {
    let d = f16_at(block, 0);
    fill(values, |i| if Signs::get(&block[2..], i) == 1 { d } else { -d });
}

/// The mean magnitude is the scale with the least squared error, and is exact for binary weights.
fn encode(values: &[f32; 128], block: &mut [u8; 18]) {
    let d = values.iter().map(|value| value.abs()).sum::<f32>() / 128.0;
    Signs::write(write_scale(block, d), values, |value| u8::from(value >= 0.0));
}

fn pack(scales: &Scales, codes: &[u8], block: &mut [u8]) {
    Signs::write_bits(write_scale(block, scales.d), codes, 0);
}
