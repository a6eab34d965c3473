//! The formats with codes of one or two bits.

use tensor_ir::DType;

use super::{Block, Simd, planes, spread_bit, spread_bits, swap_bits, weight_format};
use crate::matmul::activations::Small;
use crate::matmul::tables::Ternary;

weight_format! {
    /// The lookup kernel packs it without `SPREAD`, to keep each four bits together.
    Q1_0<const SPREAD: bool>: DType::Q1_0, words 2..18, Small<128, 1>;
    arrange(_, word) => if SPREAD { spread_bits(word) } else { word };
    quad(block, s, quad) => s.shl(spread_bit(block, 2 + quad / 8 * 4, quad % 8), 1);
}

weight_format! {
    /// Packing transposes each word's 4 × 4 codes, so that a shift and a mask give four neighbours.
    Q2_0<const LEN: usize>: if LEN == 64 { DType::Q2_0 } else { DType::PQ2_0 }, words 2..2 + LEN / 4, Small<LEN, 1>;
    arrange(_, word) => swap_bits(swap_bits(word, 0x0000_f0f0, 12), 0x00cc_00cc, 6);
    quad(block, _, quad) => planes::<S, 2, 4>(block, 2, quad);
    fourfold(block, s, quad) => {
        // An odd quad shares the shift of the one before it.
        let codes = s.and(s.shr(block.word(2 + quad / 4 * 4), quad % 4 / 2 * 4), s.splat_8(0b1100));
        (quad % 2 == 1).then_some(codes)
    };
}

weight_format! {
    Tq2_0: DType::TQ2_0, words 0..64, Small<128, 1>;
    quad(block, _, quad) => planes::<S, 2, 32>(block, 0, quad);
    scale(block, _, _) => block.f16(64);
}

impl Ternary for Q2_0<128> {
    fn quads(_: usize, word: usize) -> [usize; 4] {
        [0, 1, 2, 3].map(|digit| 4 * word + digit)
    }

    #[inline(always)]
    fn indices<S: Simd>(block: Block<'_, S>, _: usize, word: usize) -> S::I {
        in_base_3(block, 2 + 4 * word)
    }
}

impl Ternary for Tq2_0 {
    fn quads(_: usize, word: usize) -> [usize; 4] {
        [0, 1, 2, 3].map(|digit| word + 8 * digit)
    }

    #[inline(always)]
    fn indices<S: Simd>(block: Block<'_, S>, group: usize, word: usize) -> S::I {
        in_base_3(block, 32 * group + 4 * word)
    }
}

/// The four codes in each byte of a word, none of which is 3, as a number in base 3.
#[inline(always)]
fn in_base_3<S: Simd>(block: Block<'_, S>, offset: usize) -> S::I {
    const LOW: [u8; 16] = [0, 1, 2, 0, 3, 4, 5, 0, 6, 7, 8, 0, 0, 0, 0, 0];
    const HIGH: [u8; 16] = [0, 9, 18, 0, 27, 36, 45, 0, 54, 63, 72, 0, 0, 0, 0, 0];
    let s = block.s;
    s.add_8(s.lookup(&LOW, block.codes(offset, 0, 4)), s.lookup(&HIGH, block.codes(offset, 4, 4)))
}
