//! Q4_0: `d`, then 32 codes as `Packed<4, 16>`. A value is `(code - 8) * d`.

use super::{Codec, ScaleFields, each_block};
use crate::bits::{Packed, f16_at, fill, first_extreme, inverse, write_scale};
use crate::grid::{Format, Levels, Scales, Scaling};

pub(super) const CODEC: Codec = Codec::new(|bytes, values| each_block(bytes, values, decode), ScaleFields::F16(&[0]))
    .with_format(&FORMAT)
    .with_encoder(|values, bytes| each_block(values, bytes, encode));

type Codes = Packed<4, 16>;

const FORMAT: Format = Format { levels: Levels::Integers(-8.0, 7.0), scaling: Scaling::Scale, pack };

fn decode(block: &[u8; 18], values: &mut [f32; 32]) {
    let d = f16_at(block, 0);
    fill(values, |i| (f32::from(Codes::get(&block[2..], i)) - 8.0) * d);
}

/// The codes reach -8 but only +7, so the scale takes the sign that puts the first largest value at -8.
fn encode(values: &[f32; 32], block: &mut [u8; 18]) {
    let d = first_extreme(values) / -8.0;
    let inverse = inverse(d);
    Codes::write(write_scale(block, d), values, |value| ((value * inverse + 8.5) as u8).min(15));
}

fn pack(scales: &Scales, codes: &[u8], block: &mut [u8]) {
    Codes::write_bits(write_scale(block, scales.d), codes, 0);
}
