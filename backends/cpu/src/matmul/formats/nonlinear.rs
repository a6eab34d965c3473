//! The formats whose 4-bit codes index a table of values.

use brisq_quant::tables::{FP4_DOUBLED, IQ4_VALUES, nvfp4_half_scale};
use tensor_ir::DType;

use super::{Block, Simd, join, planes, times, weight_format};
use crate::matmul::activations::{Signed, Small};

const IQ4_CODES: [u8; 16] = offset_by(IQ4_VALUES, 0);
const FP4_CODES: [u8; 16] = offset_by(FP4_DOUBLED, 12);

const fn offset_by(values: [i8; 16], zero: i8) -> [u8; 16] {
    let mut codes = [0; 16];
    let mut index = 0;
    while index < codes.len() {
        codes[index] = (values[index] + zero) as u8;
        index += 1;
    }
    codes
}

static NVFP4_SCALES: [[u8; 4]; 256] = {
    let mut scales = [[0; 4]; 256];
    let mut byte = 0;
    while byte < scales.len() {
        scales[byte] = nvfp4_half_scale(byte as u8).to_le_bytes();
        byte += 1;
    }
    scales
};

weight_format! {
    Iq4Nl: DType::IQ4_NL, words 2..18, Signed<32>;
    quad(block, s, quad) => s.lookup(&IQ4_CODES, planes::<S, 4, 16>(block, 2, quad));
}

weight_format! {
    Iq4Xs: DType::IQ4_XS, words 4..136, Signed<32>;
    quad(block, s, quad) => s.lookup(&IQ4_CODES, planes::<S, 4, 16>(block, 8, quad));
    scale(block, s, group) => {
        let high = s.and(s.shr(block.u16(2), 2 * group), s.splat_32(3));
        times(s, block.f16(0), join(s, high, 4, block.field(4, 0, 4 * group, 4)), -32.0)
    };
}

weight_format! {
    /// An exponent of zero, 2⁻¹²⁷, is read as a scale of zero, which keeps subnormals out of the kernel.
    Mxfp4: DType::MXFP4, words 1..17, Small<32, 12>;
    quad(block, s, quad) => s.lookup(&FP4_CODES, planes::<S, 4, 16>(block, 1, quad));
    scale(block, s, _) => s.mul(s.with_bits(s.shl(block.u8(0), 23)), s.splat(0.5));
}

weight_format! {
    Nvfp4: DType::NVFP4, words 0..36, Small<16, 12>;
    quad(block, s, quad) => s.lookup(&FP4_CODES, planes::<S, 4, 8>(block, 4, quad));
    scale(block, s, group) => s.with_bits(s.gather(&NVFP4_SCALES, block.word_bytes(0), group));
}
