//! IQ2_S: `d`, the low bytes of 32 indices into [`IQ2_S_GRID`], 256 sign bits, the indices' top bits as
//! `Packed<2, 1>`, then a `scale` for each group of 16 as `Packed<4, 1>`.
//! A value is `±d * (0.5 + scale) / 4 * entry`.

use super::iq2_xxs::step;
use super::{Codec, ScaleFields, each_block};
use crate::bits::{Packed, f16_at, fill_signed};
use crate::tables::IQ2_S_GRID;

pub(super) const CODEC: Codec =
    Codec::new(|bytes, values| each_block(bytes, values, decode), ScaleFields::F16(&[0])).little_endian_only();

fn decode(block: &[u8; 82], values: &mut [f32; 256]) {
    let d = f16_at(block, 0);
    let (lows, signs, tops, scales) = (&block[2..34], &block[34..66], &block[66..74], &block[74..]);
    for (run, values) in values.chunks_exact_mut(8).enumerate() {
        let index = usize::from(Packed::<2, 1>::get(tops, run)) << 8 | usize::from(lows[run]);
        fill_signed(values, step(d, Packed::<4, 1>::get(scales, run / 2)), &IQ2_S_GRID[index], signs[run]);
    }
}
