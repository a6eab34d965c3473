//! IQ4_XS: `d`, a 6-bit scale for each group of 32 (top bits as `Packed<2, 1>`, then low bits as `Packed<4, 1>`),
//! then 256 indices as in IQ4_NL. A value is `d * (scale - 32) * entry`.

use super::iq4_nl::entry;
use crate::bits::{Packed, f16_at, fill};

pub(super) fn decode(block: &[u8; 136], values: &mut [f32; 256]) {
    let d = f16_at(block, 0);
    let (scale_tops, scale_lows, indices) = (&block[2..4], &block[4..8], &block[8..]);
    fill(values, |i| {
        let scale = Packed::<2, 1>::get(scale_tops, i / 32) << 4 | Packed::<4, 1>::get(scale_lows, i / 32);
        d * (f32::from(scale) - 32.0) * entry(indices, i)
    });
}
