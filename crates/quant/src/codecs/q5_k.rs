//! Q5_K: the 16 bytes of scales of Q4_K, the top bits of 256 codes as `Packed<1, 32>`, then their low bits as
//! `Packed<4, 32>`. A value is `d * scale * code - d_min * min`.

use super::q4_k::{pack_scales, scale_codes};
use super::{Codec, ScaleFields, each_block};
use crate::bits::Packed;
use crate::grid::{Format, Levels, Scales, Scaling};

pub(super) const CODEC: Codec =
    Codec::new(|bytes, values| each_block(bytes, values, decode), ScaleFields::F16(&[0, 2])).with_format(&FORMAT);

const FORMAT: Format =
    Format { levels: Levels::Integers(0.0, 31.0), scaling: Scaling::GroupScalesAndMins { len: 32, most: 63.0 }, pack };

fn decode(block: &[u8; 176], values: &mut [f32; 256]) {
    let (tops, lows) = (&block[16..48], &block[48..]);
    scale_codes(block, values, |i| Packed::<1, 32>::get(tops, i) << 4 | Packed::<4, 32>::get(lows, i));
}

fn pack(scales: &Scales, codes: &[u8], block: &mut [u8]) {
    let (tops, lows) = pack_scales(scales, block).split_at_mut(32);
    Packed::<1, 32>::write_bits(tops, codes, 4);
    Packed::<4, 32>::write_bits(lows, codes, 0);
}
