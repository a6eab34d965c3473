//! IQ2_XXS: `d`, then for each group of 32: four byte indices into [`IQ2_XXS_GRID`], and a `u32` with seven sign
//! bits for each entry and a 4-bit `scale` on top. A value is `±d * (0.5 + scale) / 4 * entry`.

use super::{Codec, ScaleFields, each_block};
use crate::bits::{f16_at, fill_signed, u32_at};
use crate::tables::{IQ2_XXS_GRID, even_signs};

pub(super) const CODEC: Codec =
    Codec::new(|bytes, values| each_block(bytes, values, decode), ScaleFields::F16(&[0])).little_endian_only();

fn decode(block: &[u8; 66], values: &mut [f32; 256]) {
    let d = f16_at(block, 0);
    for (run, values) in values.chunks_exact_mut(8).enumerate() {
        let group = &block[2 + run / 4 * 8..];
        let (scale, signs) = scale_and_signs(u32_at(group, 4), run % 4);
        fill_signed(values, step(d, scale), &IQ2_XXS_GRID[usize::from(group[run % 4])], signs);
    }
}

/// From a group's word, its scale and the signs of one of its four runs of eight values.
pub(super) fn scale_and_signs(word: u32, run: usize) -> (u8, u8) {
    ((word >> 28) as u8, even_signs((word >> (7 * run)) as u8))
}

/// What the IQ2 formats multiply a grid's entry by.
pub(super) fn step(d: f32, scale: u8) -> f32 {
    d * (0.5 + f32::from(scale)) * 0.25
}
