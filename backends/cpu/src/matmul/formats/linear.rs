//! The formats with evenly spaced codes in blocks of 32.

use tensor_ir::DType;

use super::{Block, Simd, join, planes, spread_bit, spread_bits, weight_format};
use crate::matmul::activations::{Signed, Small};

weight_format! {
    Q4_0: DType::Q4_0, words 2..18, Small<32, 8>;
    quad(block, _, quad) => planes::<S, 4, 16>(block, 2, quad);
}

weight_format! {
    Q4_1: DType::Q4_1, words 4..20, Small<32, 0, true>;
    quad(block, _, quad) => planes::<S, 4, 16>(block, 4, quad);
    min(block, _, _) => block.f16(2);
}

weight_format! {
    Q5_0: DType::Q5_0, words 2..22, Small<32, 16>;
    arrange(offset, word) => if offset == 2 { spread_bits(word) } else { word };
    quad(block, s, quad) => join(s, spread_bit(block, 2, quad), 4, planes::<S, 4, 16>(block, 6, quad));
}

weight_format! {
    /// Its codes are centred, so that their sums fit 16 bits, and the min makes up for it.
    Q5_1: DType::Q5_1, words 4..24, Small<32, 16, true>;
    arrange(offset, word) => if offset == 4 { spread_bits(word) } else { word };
    quad(block, s, quad) => join(s, spread_bit(block, 4, quad), 4, planes::<S, 4, 16>(block, 8, quad));
    min(block, s, _) => s.mul_add(block.f16(0), s.splat(16.0), block.f16(2));
}

weight_format! {
    Q8_0: DType::Q8_0, words 2..34, Signed<32>;
    quad(block, _, quad) => block.word(2 + 4 * quad);
}
