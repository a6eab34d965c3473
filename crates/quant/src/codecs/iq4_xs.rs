//! IQ4_XS: `d`, a 6-bit scale for each group of 32 (top bits as `Packed<2, 1>`, then low bits as `Packed<4, 1>`),
//! then 256 indices as in IQ4_NL. A value is `d * (scale - 32) * entry`.

use super::iq4_nl::entry;
use super::{Codec, ScaleFields, each_block};
use crate::bits::{Packed, f16_at, fill, write_scale};
use crate::grid::{Format, Levels, Scales, Scaling};

pub(super) const CODEC: Codec = Codec::new(|bytes, values| each_block(bytes, values, decode), ScaleFields::F16(&[0]))
    .with_wide_field(2, 2)
    .with_format(&FORMAT);

const FORMAT: Format = Format { levels: Levels::Iq4, scaling: Scaling::GroupScales { len: 32, limit: 32.0 }, pack };

fn decode(block: &[u8; 136], values: &mut [f32; 256]) {
    let d = f16_at(block, 0);
    let (scale_tops, scale_lows, indices) = (&block[2..4], &block[4..8], &block[8..]);
    fill(values, |i| {
        let scale = Packed::<2, 1>::get(scale_tops, i / 32) << 4 | Packed::<4, 1>::get(scale_lows, i / 32);
        d * (f32::from(scale) - 32.0) * entry(indices, i)
    });
}

fn pack(scales: &Scales, codes: &[u8], block: &mut [u8]) {
    let biased = scales.scales.map(|scale| (scale + 32).cast_unsigned());
    write_scale(block, scales.d);
    Packed::<2, 1>::write_bits(&mut block[2..4], &biased[..8], 4);
    Packed::<4, 1>::write_bits(&mut block[4..8], &biased[..8], 0);
    Packed::<4, 16>::write_bits(&mut block[8..], codes, 0);
}
