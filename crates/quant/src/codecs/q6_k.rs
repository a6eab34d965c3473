//! Q6_K: the low bits of 256 codes as `Packed<4, 64>`, their top bits as `Packed<2, 32>`, a signed byte `scale` for
//! each group of 16, then `d`. A value is `d * scale * (code - 32)`.

use super::{Codec, ScaleFields, each_block};
use crate::bits::{Packed, f16_at, fill, write_scale};
use crate::grid::{Format, Levels, Scales, Scaling};

pub(super) const CODEC: Codec =
    Codec::new(|bytes, values| each_block(bytes, values, decode), ScaleFields::F16(&[208])).with_format(&FORMAT);

const FORMAT: Format =
    Format { levels: Levels::Integers(-32.0, 31.0), scaling: Scaling::GroupScales { len: 16, limit: 128.0 }, pack };

fn decode(block: &[u8; 210], values: &mut [f32; 256]) {
    let (lows, tops, scales) = (&block[..128], &block[128..192], &block[192..208]);
    let d = f16_at(block, 208);
    fill(values, |i| {
        let code = Packed::<2, 32>::get(tops, i) << 4 | Packed::<4, 64>::get(lows, i);
        d * f32::from(scales[i / 16].cast_signed()) * (f32::from(code) - 32.0)
    });
}

fn pack(scales: &Scales, codes: &[u8], block: &mut [u8]) {
    Packed::<4, 64>::write_bits(&mut block[..128], codes, 0);
    Packed::<2, 32>::write_bits(&mut block[128..192], codes, 4);
    block[192..208].copy_from_slice(&scales.scales.map(i8::cast_unsigned));
    write_scale(&mut block[208..], scales.d);
}
