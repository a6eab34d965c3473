//! Q4_1: `d`, an f16 `min`, then 32 codes as `Packed<4, 16>`. A value is `code * d + min`.

use crate::bits::{Packed, f16_at, fill};

pub(super) fn decode(block: &[u8; 20], values: &mut [f32; 32]) {
    let (d, min) = (f16_at(block, 0), f16_at(block, 2));
    fill(values, |i| f32::from(Packed::<4, 16>::get(&block[4..], i)) * d + min);
}
