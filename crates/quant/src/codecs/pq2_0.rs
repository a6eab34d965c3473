//! PQ2_0: Q2_0 with 128 codes for each `d`.

use super::{Codec, ScaleFields, each_block, q2_0};

pub(super) const CODEC: Codec = Codec::new(|bytes, values| each_block(bytes, values, decode), ScaleFields::F16(&[0]))
    .with_format(&q2_0::FORMAT)
    .with_unpacker(q2_0::unpack);

fn decode(block: &[u8; 34], values: &mut [f32; 128]) {
    q2_0::decode_any_width(block, values);
}

/// The two Q2_0 blocks of the same values: each has half of the codes, and the same scale.
pub(crate) fn split(block: &[u8; 34]) -> [u8; 36] {
    let mut pair = [0; 36];
    pair[..18].copy_from_slice(&block[..18]);
    pair[18..20].copy_from_slice(&block[..2]);
    pair[20..].copy_from_slice(&block[18..]);
    pair
}
