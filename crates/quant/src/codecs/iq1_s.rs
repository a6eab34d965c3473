//! IQ1_S: `d`, the low bytes of 32 indices into [`IQ1_GRID`], then a `u16` for each group of 32: three top bits for
//! each of its indices, a 3-bit `scale`, and the sign of its shift. A value is `d * (2 * scale + 1) * (entry ± 1/8)`.

use super::{Codec, ScaleFields, each_block};
use crate::bits::{f16_at, fill, u16_at};
use crate::tables::{IQ1_GRID, IQ1_SHIFT};

pub(super) const CODEC: Codec =
    Codec::new(|bytes, values| each_block(bytes, values, decode), ScaleFields::F16(&[0])).little_endian_only();

fn decode(block: &[u8; 50], values: &mut [f32; 256]) {
    let d = f16_at(block, 0);
    for (run, values) in values.chunks_exact_mut(8).enumerate() {
        let word = u16_at(block, 34 + run / 4 * 2);
        let index = (word >> (run % 4 * 3) & 7) << 8 | u16::from(block[2 + run]);
        fill_run(values, d, word >> 12 & 7, index, word >> 15 == 1);
    }
}

pub(super) fn fill_run(values: &mut [f32], d: f32, scale: u16, index: u16, shifts_down: bool) {
    let (entry, shift) = (&IQ1_GRID[usize::from(index)], if shifts_down { -IQ1_SHIFT } else { IQ1_SHIFT });
    fill(values, |i| d * f32::from(2 * scale + 1) * (f32::from(entry[i]) + shift));
}
