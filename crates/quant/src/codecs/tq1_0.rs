//! TQ1_0: 256 base-3 digits, then `d`. A value is `(digit - 1) * d`.
//!
//! A byte is a fraction of 256 whose leading base-3 digits count. The bytes come in runs of 32, 16 and 4, with 5, 5
//! and 4 digits each. A run gives the first digit of all its bytes, then the second, and so on.

use crate::bits::{f16_at, fill};

pub(super) fn decode(block: &[u8; 54], values: &mut [f32; 256]) {
    let d = f16_at(block, 52);
    decode_run(&block[..32], d, &mut values[..160]);
    decode_run(&block[32..48], d, &mut values[160..240]);
    decode_run(&block[48..52], d, &mut values[240..]);
}

pub(super) fn decode_run(bytes: &[u8], d: f32, values: &mut [f32]) {
    for (place, values) in (0..).zip(values.chunks_exact_mut(bytes.len())) {
        fill(values, |i| (f32::from(digit(bytes[i], place)) - 1.0) * d);
    }
}

fn digit(fraction: u8, place: u32) -> u16 {
    (u16::from(fraction.wrapping_mul(3_u8.pow(place))) * 3) >> 8
}
