//! IQ3_S: `d`, the low bytes of 64 indices into [`IQ3_S_GRID`], their top bits as `Packed<1, 1>`, 256 sign bits, then
//! a `scale` for each group of 32 as `Packed<4, 1>`. A value is `±d * (2 * scale + 1) * entry`.

use super::{Codec, ScaleFields, each_block};
use crate::bits::{Packed, f16_at, fill_signed};
use crate::tables::IQ3_S_GRID;

pub(super) const CODEC: Codec =
    Codec::new(|bytes, values| each_block(bytes, values, decode), ScaleFields::F16(&[0])).little_endian_only();

fn decode(block: &[u8; 110], values: &mut [f32; 256]) {
    let d = f16_at(block, 0);
    let (lows, tops, signs, scales) = (&block[2..66], &block[66..74], &block[74..106], &block[106..]);
    for (quad, values) in values.chunks_exact_mut(4).enumerate() {
        let index = usize::from(Packed::<1, 1>::get(tops, quad)) << 8 | usize::from(lows[quad]);
        let step = d * f32::from(2 * Packed::<4, 1>::get(scales, quad / 8) + 1);
        fill_signed(values, step, &IQ3_S_GRID[index], Packed::<4, 1>::get(signs, quad));
    }
}
