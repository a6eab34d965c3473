//! TQ2_0: 256 codes as `Packed<2, 32>`, then `d`. A value is `(code - 1) * d`.

use super::{Codec, ScaleFields, each_block};
use crate::bits::{Packed, f16_at, fill, write_scale};
use crate::grid::{Format, Levels, Scales, Scaling};

pub(super) const CODEC: Codec = Codec::new(|bytes, values| each_block(bytes, values, decode), ScaleFields::F16(&[64]))
    .with_format(&FORMAT)
    .with_unpacker(unpack);

/// The type is ternary, so the fourth code is never written.
const FORMAT: Format = Format { levels: Levels::Integers(-1.0, 1.0), scaling: Scaling::Scale, pack };

fn decode(block: &[u8; 66], values: &mut [f32; 256]) {
    let d = f16_at(block, 64);
    fill(values, |i| (f32::from(Packed::<2, 32>::get(block, i)) - 1.0) * d);
}

fn unpack(block: &[u8], codes: &mut [u8]) -> f32 {
    for (run, codes) in codes.as_chunks_mut::<32>().0.iter_mut().enumerate() {
        for (code, byte) in codes.iter_mut().zip(&block[run / 4 * 32..][..32]) {
            *code = (byte >> (run % 4 * 2)) & 3;
        }
    }
    f16_at(block, 64)
}

fn pack(scales: &Scales, codes: &[u8], block: &mut [u8]) {
    block.fill(0);
    for (run, codes) in codes.as_chunks::<32>().0.iter().enumerate() {
        for (code, byte) in codes.iter().zip(&mut block[run / 4 * 32..][..32]) {
            *byte |= (code & 3) << (run % 4 * 2);
        }
    }
    write_scale(&mut block[64..], scales.d);
}
