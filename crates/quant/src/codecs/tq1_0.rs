//! TQ1_0: 256 base-3 digits, then `d`. A value is `(digit - 1) * d`.
//!
//! A byte is a fraction of 256 whose leading base-3 digits count. The bytes come in runs of 32, 16 and 4, with 5, 5
//! and 4 digits each. A run gives the first digit of all its bytes, then the second, and so on.

use crate::bits::{f16_at, fill};

pub(super) fn decode(block: &[u8; 54], values: &mut [f32; 256]) {
    let d = f16_at(block, 52);
    for (bytes, range) in [(&block[..32], 0..160), (&block[32..48], 160..240), (&block[48..52], 240..256)] {
        for (place, values) in (0..).zip(values[range].chunks_exact_mut(bytes.len())) {
            fill(values, |i| (f32::from(digit(bytes[i], place)) - 1.0) * d);
        }
    }
}

fn digit(fraction: u8, place: u32) -> u16 {
    (u16::from(fraction.wrapping_mul(3_u8.pow(place))) * 3) >> 8
}
