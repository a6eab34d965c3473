//! IQ2_XS: `d`, a `u16` for each run of 8 (a 9-bit index into [`IQ2_XS_GRID`], with seven sign bits on top), then a
//! `scale` for each group of 16 as `Packed<4, 1>`. A value is `±d * (0.5 + scale) / 4 * entry`.

use super::iq2_xxs::step;
use super::{Codec, ScaleFields, each_block};
use crate::bits::{Packed, f16_at, fill_signed, u16_at};
use crate::tables::{IQ2_XS_GRID, even_signs};

pub(super) const CODEC: Codec =
    Codec::new(|bytes, values| each_block(bytes, values, decode), ScaleFields::F16(&[0])).little_endian_only();

fn decode(block: &[u8; 74], values: &mut [f32; 256]) {
    let d = f16_at(block, 0);
    for (run, values) in values.chunks_exact_mut(8).enumerate() {
        let word = u16_at(block, 2 + 2 * run);
        let scale = Packed::<4, 1>::get(&block[66..], run / 2);
        fill_signed(values, step(d, scale), &IQ2_XS_GRID[usize::from(word & 511)], even_signs((word >> 9) as u8));
    }
}
