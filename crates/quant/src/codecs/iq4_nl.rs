//! IQ4_NL: `d`, then 32 indices into [`IQ4_VALUES`] as `Packed<4, 16>`. A value is `d * entry`.

use super::{Codec, ScaleFields, each_block};
use crate::bits::{Packed, f16_at, fill, write_scale};
use crate::grid::{Format, Levels, Scales, Scaling};
use crate::tables::IQ4_VALUES;

pub(super) const CODEC: Codec =
    Codec::new(|bytes, values| each_block(bytes, values, decode), ScaleFields::F16(&[0])).with_format(&FORMAT);

const FORMAT: Format = Format { levels: Levels::Iq4, scaling: Scaling::Scale, pack };

fn decode(block: &[u8; 18], values: &mut [f32; 32]) {
    let d = f16_at(block, 0);
    fill(values, |i| d * entry(&block[2..], i));
}

#[inline]
pub(super) fn entry(indices: &[u8], index: usize) -> f32 {
    IQ4_VALUES[usize::from(Packed::<4, 16>::get(indices, index))].into()
}

fn pack(scales: &Scales, codes: &[u8], block: &mut [u8]) {
    Packed::<4, 16>::write_bits(write_scale(block, scales.d), codes, 0);
}
