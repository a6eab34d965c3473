//! IQ4_NL: `d`, then 32 indices into [`IQ4_VALUES`] as `Packed<4, 16>`. A value is `d * entry`.

use crate::bits::{Packed, f16_at, fill};
use crate::tables::IQ4_VALUES;

pub(super) fn decode(block: &[u8; 18], values: &mut [f32; 32]) {
    let d = f16_at(block, 0);
    fill(values, |i| d * entry(&block[2..], i));
}

#[inline]
pub(super) fn entry(indices: &[u8], index: usize) -> f32 {
    IQ4_VALUES[usize::from(Packed::<4, 16>::get(indices, index))].into()
}
