//! The K formats: blocks of 256, with a small integer scale for each group.

use tensor_ir::DType;

use super::{Block, Simd, join, planes, times, weight_format};
use crate::matmul::activations::Small;

weight_format! {
    Q2K: DType::Q2_K, words 0..80, Small<16, 0, true>;
    quad(block, _, quad) => planes::<S, 2, 32>(block, 16, quad);
    scale(block, s, group) => times(s, block.f16(80), block.field(0, group, 0, 4), 0.0);
    min(block, s, group) => times(s, negative(block, 82), block.field(0, group, 4, 4), 0.0);
}

weight_format! {
    Q3K: DType::Q3_K, words 0..108, Small<16, 4>;
    quad(block, s, quad) => join(s, planes::<S, 1, 32>(block, 0, quad), 2, planes::<S, 2, 32>(block, 32, quad));
    scale(block, s, group) => {
        let high = block.field(104, group % 4, group / 4 * 2, 2);
        let low = block.field(96, group % 8, group / 8 * 4, 4);
        times(s, block.f16(108), join(s, high, 4, low), -32.0)
    };
}

weight_format! {
    Q4K: DType::Q4_K, words 4..144, Small<32, 0, true>;
    quad(block, _, quad) => planes::<S, 4, 32>(block, 16, quad);
    scale(block, s, group) => times(s, block.f16(0), six_bits(block, group, 0), 0.0);
    min(block, s, group) => times(s, negative(block, 2), six_bits(block, group, 1), 0.0);
}

weight_format! {
    /// Its codes are centred, so that their sums fit 16 bits, and the min makes up for it.
    Q5K: DType::Q5_K, words 4..176, Small<32, 16, true>;
    quad(block, s, quad) => join(s, planes::<S, 1, 32>(block, 16, quad), 4, planes::<S, 4, 32>(block, 48, quad));
    scale(block, _, group) => Q4K::scale(block, group);
    min(block, s, group) => s.mul_add(Q4K::scale(block, group), s.splat(16.0), Q4K::min(block, group));
}

weight_format! {
    Q6K: DType::Q6_K, words 0..208, Small<16, 32>;
    quad(block, s, quad) => join(s, planes::<S, 2, 32>(block, 128, quad), 4, planes::<S, 4, 64>(block, 0, quad));
    scale(block, s, group) => {
        let signed_byte = s.sar(s.shl(block.word(192 + group / 4 * 4), 24 - group % 4 * 8), 24);
        times(s, block.f16(208), signed_byte, 0.0)
    };
}

#[inline(always)]
fn negative<S: Simd>(block: Block<'_, S>, offset: usize) -> S::F {
    block.s.mul(block.f16(offset), block.s.splat(-1.0))
}

/// A group's scale (`which` is 0) or min (1) in Q4_K and Q5_K.
#[inline(always)]
fn six_bits<S: Simd>(block: Block<'_, S>, group: usize, which: usize) -> S::I {
    let own_word = 4 + 4 * which;
    if group < 4 {
        return block.field(own_word, group, 0, 6);
    }
    join(block.s, block.field(own_word, group % 4, 6, 2), 4, block.field(12, group % 4, 4 * which, 4))
}
