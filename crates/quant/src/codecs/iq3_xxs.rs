//! IQ3_XXS: `d`, 64 byte indices into [`IQ3_XXS_GRID`], then for each group of 32 a `u32` of signs and `scale` as in
//! IQ2_XXS. A value is `±d * (0.5 + scale) / 2 * entry`.

use super::iq2_xxs::scale_and_signs;
use super::{Codec, ScaleFields, each_block};
use crate::bits::{f16_at, fill_signed, u32_at};
use crate::tables::IQ3_XXS_GRID;

pub(super) const CODEC: Codec =
    Codec::new(|bytes, values| each_block(bytes, values, decode), ScaleFields::F16(&[0])).little_endian_only();

fn decode(block: &[u8; 98], values: &mut [f32; 256]) {
    let d = f16_at(block, 0);
    let (indices, words) = (&block[2..66], &block[66..]);
    for (quad, values) in values.chunks_exact_mut(4).enumerate() {
        let (scale, signs) = scale_and_signs(u32_at(words, quad / 8 * 4), quad / 2 % 4);
        let entry = &IQ3_XXS_GRID[usize::from(indices[quad])];
        fill_signed(values, d * (0.5 + f32::from(scale)) * 0.5, entry, signs >> (quad % 2 * 4));
    }
}
