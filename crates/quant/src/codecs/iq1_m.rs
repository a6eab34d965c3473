//! IQ1_M: the low bytes of 32 indices, for each its three top bits and the sign of its shift as `Packed<4, 1>`, then
//! four `u16`s. Each has the 3-bit scales of four groups of 16, and four bits of `d` on top. Values are as in IQ1_S.

use half::f16;

use super::iq1_s::fill_run;
use super::{Codec, ScaleFields, each_block};
use crate::bits::{Packed, u16_at};

pub(super) const CODEC: Codec =
    Codec::new(|bytes, values| each_block(bytes, values, decode), ScaleFields::F16InHighNibbles([49, 51, 53, 55]))
        .little_endian_only();

fn decode(block: &[u8; 56], values: &mut [f32; 256]) {
    let words: [u16; 4] = std::array::from_fn(|i| u16_at(block, 48 + 2 * i));
    let d = f16::from_bits(words.iter().rev().fold(0, |bits, word| bits << 4 | word >> 12)).to_f32();
    for (run, values) in values.chunks_exact_mut(8).enumerate() {
        let top = Packed::<4, 1>::get(&block[32..48], run);
        let scale = words[run / 8] >> (run / 2 % 4 * 3) & 7;
        fill_run(values, d, scale, u16::from(top & 7) << 8 | u16::from(block[run]), top >> 3 == 1);
    }
}
