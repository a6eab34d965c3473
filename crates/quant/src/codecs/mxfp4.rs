//! MXFP4: an exponent byte, then 32 E2M1 floats as `Packed<4, 16>`. A value is `float * 2^(exponent - 127)`.

use super::{Codec, ScaleFields, each_block};
use crate::bits::{Packed, fill};
use crate::tables::{FP4_DOUBLED, mxfp4_half_scale};

pub(super) const CODEC: Codec = Codec::new(|bytes, values| each_block(bytes, values, decode), ScaleFields::E8M0(&[0]));

fn decode(block: &[u8; 17], values: &mut [f32; 32]) {
    let half_scale = mxfp4_half_scale(block[0]);
    fill(values, |i| f32::from(FP4_DOUBLED[usize::from(Packed::<4, 16>::get(&block[1..], i))]) * half_scale);
}
