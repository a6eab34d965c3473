//! NVFP4: an unsigned E4M3 `scale` for each group of 16, then 64 E2M1 floats as `Packed<4, 8>`.
//! A value is `float * scale`.

use super::{Codec, ScaleFields, each_block};
use crate::bits::{Packed, fill};
use crate::tables::{FP4_DOUBLED, nvfp4_half_scale};

pub(super) const CODEC: Codec =
    Codec::new(|bytes, values| each_block(bytes, values, decode), ScaleFields::E4M3(&[0, 1, 2, 3]));

fn decode(block: &[u8; 36], values: &mut [f32; 64]) {
    let (scales, codes) = block.split_at(4);
    fill(values, |i| {
        f32::from(FP4_DOUBLED[usize::from(Packed::<4, 8>::get(codes, i))]) * nvfp4_half_scale(scales[i / 16])
    });
}
