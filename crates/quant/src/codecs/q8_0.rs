//! Q8_0: `d`, then 32 signed bytes. A value is `code * d`.

use crate::bits::{f16_at, fill, first_extreme, inverse, write_scale};

pub(super) fn decode(block: &[u8; 34], values: &mut [f32; 32]) {
    let d = f16_at(block, 0);
    fill(values, |i| f32::from(block[2 + i].cast_signed()) * d);
}

pub(super) fn encode(values: &[f32; 32], block: &mut [u8; 34]) {
    let d = first_extreme(values).abs() / 127.0;
    let inverse = inverse(d);
    for (code, value) in write_scale(block, d).iter_mut().zip(values) {
        *code = ((value * inverse).round() as i8).cast_unsigned();
    }
}
