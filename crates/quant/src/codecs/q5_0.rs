//! Q5_0: `d`, the top bits of 32 codes as `Packed<1, 1>`, then their low bits as `Packed<4, 16>`.
//! A value is `(code - 16) * d`.

use crate::bits::{Packed, f16_at, fill};

pub(super) fn decode(block: &[u8; 22], values: &mut [f32; 32]) {
    let d = f16_at(block, 0);
    fill(values, |i| (code(&block[2..], i) - 16.0) * d);
}

#[inline]
pub(super) fn code(codes: &[u8], index: usize) -> f32 {
    f32::from(Packed::<1, 1>::get(codes, index) << 4 | Packed::<4, 16>::get(&codes[4..], index))
}
