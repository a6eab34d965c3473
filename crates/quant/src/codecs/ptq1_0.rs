//! PTQ1_0: 128 base-3 digits, then `d`. A value is `(digit - 1) * d`.
//!
//! The digits are packed as in TQ1_0, in runs of 16, 8 and 2 bytes, with 5, 5 and 4 digits each.

use super::tq1_0::decode_run;
use crate::bits::f16_at;

pub(super) fn decode(block: &[u8; 28], values: &mut [f32; 128]) {
    let d = f16_at(block, 26);
    decode_run(&block[..16], d, &mut values[..80]);
    decode_run(&block[16..24], d, &mut values[80..120]);
    decode_run(&block[24..26], d, &mut values[120..]);
}
