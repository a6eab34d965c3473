//! Q5_1: `d`, an f16 `min`, then 32 codes as in Q5_0. A value is `code * d + min`.

use super::q5_0::code;
use crate::bits::{f16_at, fill};

pub(super) fn decode(block: &[u8; 24], values: &mut [f32; 32]) {
    let (d, min) = (f16_at(block, 0), f16_at(block, 2));
    fill(values, |i| code(&block[4..], i) * d + min);
}
