//! TQ2_0: 256 codes as `Packed<2, 32>`, then `d`. A value is `(code - 1) * d`.

use crate::bits::{Packed, f16_at, fill};

pub(super) fn decode(block: &[u8; 66], values: &mut [f32; 256]) {
    let d = f16_at(block, 64);
    fill(values, |i| (f32::from(Packed::<2, 32>::get(block, i)) - 1.0) * d);
}
