//! PQ2_0: Q2_0 with 128 codes for each `d`.

pub(super) fn decode(block: &[u8; 34], values: &mut [f32; 128]) {
    super::q2_0::decode_any_width(block, values);
}

/// The two Q2_0 blocks of the same values: each has half of the codes, and the same scale.
pub(crate) fn split(block: &[u8; 34]) -> [u8; 36] {
    let mut pair = [0; 36];
    pair[..18].copy_from_slice(&block[..18]);
    pair[18..20].copy_from_slice(&block[..2]);
    pair[20..].copy_from_slice(&block[18..]);
    pair
}
