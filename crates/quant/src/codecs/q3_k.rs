//! Q3_K: the top bits of 256 codes as `Packed<1, 32>`, their low bits as `Packed<2, 32>`, a 6-bit scale for each
//! group of 16 (low bits as `Packed<4, 8>`, then top bits as `Packed<2, 4>`), then `d`.
//! A value is `d * (scale - 32) * (code - 4)`.

use super::{Codec, ScaleFields, each_block};
use crate::bits::{Packed, f16_at, fill, write_scale};
use crate::grid::{Format, Levels, Scales, Scaling};

pub(super) const CODEC: Codec =
    Codec::new(|bytes, values| each_block(bytes, values, decode), ScaleFields::F16(&[108])).with_format(&FORMAT);

const FORMAT: Format =
    Format { levels: Levels::Integers(-4.0, 3.0), scaling: Scaling::GroupScales { len: 16, limit: 32.0 }, pack };

fn decode(block: &[u8; 110], values: &mut [f32; 256]) {
    let (code_tops, code_lows) = (&block[..32], &block[32..96]);
    let (scale_lows, scale_tops) = (&block[96..104], &block[104..108]);
    let d = f16_at(block, 108);
    fill(values, |i| {
        let scale = Packed::<2, 4>::get(scale_tops, i / 16) << 4 | Packed::<4, 8>::get(scale_lows, i / 16);
        let code = Packed::<1, 32>::get(code_tops, i) << 2 | Packed::<2, 32>::get(code_lows, i);
        d * (f32::from(scale) - 32.0) * (f32::from(code) - 4.0)
    });
}

fn pack(scales: &Scales, codes: &[u8], block: &mut [u8]) {
    let biased = scales.scales.map(|scale| (scale + 32).cast_unsigned());
    Packed::<1, 32>::write_bits(&mut block[..32], codes, 2);
    Packed::<2, 32>::write_bits(&mut block[32..96], codes, 0);
    Packed::<4, 8>::write_bits(&mut block[96..104], &biased, 0);
    Packed::<2, 4>::write_bits(&mut block[104..108], &biased, 4);
    write_scale(&mut block[108..], scales.d);
}
