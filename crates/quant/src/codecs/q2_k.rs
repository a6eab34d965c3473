//! Q2_K: a byte for each group of 16 (`scale` in the low half, `min` in the high), 256 codes as `Packed<2, 32>`,
//! `d`, then an f16 `d_min`. A value is `d * scale * code - d_min * min`.

use super::{Codec, ScaleFields, each_block};
use crate::bits::{Packed, f16_at, fill, write_scale};
use crate::grid::{Format, Levels, Scales, Scaling};

pub(super) const CODEC: Codec =
    Codec::new(|bytes, values| each_block(bytes, values, decode), ScaleFields::F16(&[80, 82])).with_format(&FORMAT);

const FORMAT: Format =
    Format { levels: Levels::Integers(0.0, 3.0), scaling: Scaling::GroupScalesAndMins { len: 16, most: 15.0 }, pack };

fn decode(block: &[u8; 84], values: &mut [f32; 256]) {
    let (groups, codes) = (&block[..16], &block[16..80]);
    let (d, d_min) = (f16_at(block, 80), f16_at(block, 82));
    fill(values, |i| {
        let (scale, min) = (f32::from(groups[i / 16] & 15), f32::from(groups[i / 16] >> 4));
        d * scale * f32::from(Packed::<2, 32>::get(codes, i)) - d_min * min
    });
}

fn pack(scales: &Scales, codes: &[u8], block: &mut [u8]) {
    for (group, byte) in block[..16].iter_mut().enumerate() {
        *byte = scales.mins[group] << 4 | scales.scales[group].cast_unsigned();
    }
    Packed::<2, 32>::write_bits(&mut block[16..80], codes, 0);
    write_scale(write_scale(&mut block[80..], scales.d), scales.d_min);
}
