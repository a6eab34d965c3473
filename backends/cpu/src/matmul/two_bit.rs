//! What can be noticed in 2-bit weights. Models that were trained ternary never use the fourth code, and have one scale
//! for 128 weights, even in Q2_0's blocks of 64.

use tensor_ir::DType;

const BLOCK_BYTES: usize = DType::Q2_0.block_bytes();
/// Two blocks of Q2_0.
pub(crate) const PAIR_BYTES: usize = 2 * BLOCK_BYTES;
const JOINED_BYTES: usize = DType::PQ2_0.block_bytes();
const TQ2_0_BYTES: usize = DType::TQ2_0.block_bytes();
/// Four codes of weights of zero.
const ZEROS: u8 = 0x55;

/// Whether each two blocks of Q2_0 have the values of one PQ2_0 block.
pub(crate) fn pairs_up(blocks: &[u8]) -> bool {
    let (pairs, _) = blocks.as_chunks::<PAIR_BYTES>();
    pairs.iter().all(|pair| {
        let (first, second) = pair.split_at(BLOCK_BYTES);
        first[..2] == second[..2] || is_blank(first) || is_blank(second)
    })
}

/// Writes the PQ2_0 blocks for blocks that [pair up](pairs_up).
pub(crate) fn join_pairs(blocks: &[u8], joined: &mut [u8]) {
    for (pair, joined) in blocks.as_chunks::<PAIR_BYTES>().0.iter().zip(joined.as_chunks_mut::<JOINED_BYTES>().0) {
        let (first, second) = pair.split_at(BLOCK_BYTES);
        let (scale, codes) = joined.split_at_mut(2);
        scale.copy_from_slice(if is_blank(first) { &second[..2] } else { &first[..2] });
        codes[..16].copy_from_slice(&first[2..]);
        codes[16..].copy_from_slice(&second[2..]);
    }
}

/// Encoders give a block of zeros a scale of zero, which its codes don't need.
fn is_blank(block: &[u8]) -> bool {
    block[..2] == [0, 0] && block[2..] == [ZEROS; 16]
}

/// Whether all weights in these blocks are their scale times -1, 0 or 1, in a type that has a kernel for that.
pub(crate) fn is_ternary(dtype: DType, blocks: &[u8]) -> bool {
    match dtype {
        DType::PQ2_0 => blocks.as_chunks::<JOINED_BYTES>().0.iter().all(|block| lacks_fourth_code(&block[2..])),
        DType::TQ2_0 => {
            blocks.as_chunks::<TQ2_0_BYTES>().0.iter().all(|block| lacks_fourth_code(&block[..TQ2_0_BYTES - 2]))
        }
        DType::PTQ1_0 | DType::TQ1_0 => true,
        _ => false,
    }
}

#[inline(always)]
fn lacks_fourth_code(codes: &[u8]) -> bool {
    let mut both_bits = 0;
    for &word in codes.as_chunks().0 {
        let word = u64::from_le_bytes(word);
        both_bits |= word & word >> 1;
    }
    both_bits & u64::from_le_bytes([ZEROS; 8]) == 0
}
