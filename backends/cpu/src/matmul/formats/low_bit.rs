//! The 1-bit, 2-bit and ternary formats.

use tensor_ir::DType;

use super::{Block, Simd, planes, spread_bit, spread_bits, swap_bits, weight_format};
use crate::matmul::activations::Small;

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
}

weight_format! {
    Tq2_0: DType::TQ2_0, words 0..64, Small<128, 1>;
    quad(block, _, quad) => planes::<S, 2, 32>(block, 0, quad);
    scale(block, _, _) => block.f16(64);
}

weight_format! {
    Tq1_0: DType::TQ1_0, words 0..52, Small<32, 1>;
    quad(block, s, quad) => {
        let (offset, place) = match quad {
            0..40 => (quad % 8 * 4, quad / 8),
            40..60 => (32 + quad % 4 * 4, (quad - 40) / 4),
            _ => (48, quad - 60),
        };
        let mut fractions = block.word(offset);
        for _ in 0..place {
            fractions = s.add_8(s.add_8(fractions, fractions), fractions);
        }
        s.or(s.shr(first_digit(s, fractions), 8), first_digit(s, s.shr(fractions, 8)))
    };
    scale(block, _, _) => block.f16(52);
}

weight_format! {
    Ptq1_0: DType::PTQ1_0, words 0..24, Small<32, 1>;
    quad(block, s, quad) => {
        let triple = |fractions| s.add_8(s.add_8(fractions, fractions), fractions);
        let (mut fractions, place) = match quad {
            0..20 => (block.word(quad % 4 * 4), quad / 4),
            20..30 => (block.word(16 + quad % 2 * 4), (quad - 20) / 2),
            _ => (s.or(block.u16(24), s.shl(triple(block.u16(24)), 16)), 2 * (quad - 30)),
        };
        for _ in 0..place {
            fractions = triple(fractions);
        }
        s.or(s.shr(first_digit(s, fractions), 8), first_digit(s, s.shr(fractions, 8)))
    };
    scale(block, _, _) => block.f16(26);
}

/// The first ternary digit of each even byte, read as a fraction of 256, in the odd byte above it.
#[inline(always)]
fn first_digit<S: Simd>(s: S, fractions: S::I) -> S::I {
    let even = s.and(fractions, s.splat_32(0x00ff_00ff));
    s.and(s.add_32(s.add_32(even, even), even), s.splat_32(0x0300_0300))
}
