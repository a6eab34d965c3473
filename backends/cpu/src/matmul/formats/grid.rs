//! The IQ1, IQ2 and IQ3 formats, whose codes index a grid of short runs of values.

use brisq_quant::tables::{IQ1_GRID, IQ2_S_GRID, IQ2_XS_GRID, IQ2_XXS_GRID, IQ3_S_GRID, IQ3_XXS_GRID};
use bytemuck::cast_slice;
use tensor_ir::DType;

use super::{Block, Simd, join, times, weight_format};
use crate::matmul::activations::{Signed, Small};

weight_format! {
    Iq1S: DType::IQ1_S, words 2..50, Small<32, 9>;
    quad(block, s, quad) => {
        let (run, group) = (quad / 2, quad / 8);
        let index = join(s, block.field(34, 2 * group, run % 4 * 3, 3), 8, block.field(2, run, 0, 8));
        eighths(s, index, quad, block.field(34, 2 * group, 15, 1))
    };
    scale(block, s, group) => step(s, block.f16(0), block.field(34, 2 * group, 12, 3), 0.25);
}

weight_format! {
    Iq1M: DType::IQ1_M, words 0..56, Small<16, 9>;
    quad(block, s, quad) => {
        let run = quad / 2;
        let index = join(s, block.field(32, run / 2, run % 2 * 4, 3), 8, block.field(0, run, 0, 8));
        eighths(s, index, quad, block.field(32, run / 2, run % 2 * 4 + 3, 1))
    };
    scale(block, s, group) => {
        let mut d = s.splat_32(0);
        for nibble in 0..4 {
            d = join(s, block.field(48, 2 * nibble, 12, 4), 4 * nibble, d);
        }
        // An f16's bits in an f32's places, with the exponent then rebiased.
        let d = s.with_bits(s.and(s.sar(s.shl(d, 16), 3), s.splat_32(0x8fff_e000)));
        let d = s.mul(d, s.splat(f32::from_bits((127 + 112) << 23)));
        step(s, d, block.field(48, group / 4 * 2, group % 4 * 3, 3), 0.25)
    };
}

weight_format! {
    Iq2Xxs: DType::IQ2_XXS, words 2..66, Signed<32>;
    quad(block, s, quad) => {
        let (group, run) = (2 + quad / 8 * 8, quad / 2 % 4);
        let sizes = half_run(s, &IQ2_XXS_GRID, block.field(group, run, 0, 8), quad);
        signed(s, sizes, even_signs(s, block.field(group, 4, 7 * run, 7), quad))
    };
    scale(block, s, group) => step(s, block.f16(0), block.field(2 + 8 * group, 4, 28, 4), 0.25);
}

weight_format! {
    Iq2Xs: DType::IQ2_XS, words 2..74, Signed<16>;
    quad(block, s, quad) => {
        let sizes = half_run(s, &IQ2_XS_GRID, block.field(2, quad / 2 * 2, 0, 9), quad);
        signed(s, sizes, even_signs(s, block.field(2, quad / 2 * 2, 9, 7), quad))
    };
    scale(block, s, group) => step(s, block.f16(0), nibble(block, 66, group), 0.25);
}

weight_format! {
    Iq2S: DType::IQ2_S, words 2..82, Signed<16>;
    quad(block, s, quad) => {
        let run = quad / 2;
        let index = join(s, block.field(66, run / 4, run % 4 * 2, 2), 8, block.field(2, run, 0, 8));
        signed(s, half_run(s, &IQ2_S_GRID, index, quad), nibble(block, 34, quad))
    };
    scale(block, s, group) => step(s, block.f16(0), nibble(block, 74, group), 0.25);
}

weight_format! {
    Iq3Xxs: DType::IQ3_XXS, words 2..98, Signed<32>;
    quad(block, s, quad) => {
        let sizes = s.gather(cast_slice(&IQ3_XXS_GRID), block.field(2, quad, 0, 8));
        signed(s, sizes, even_signs(s, block.field(66, quad / 8 * 4, quad / 2 % 4 * 7, 7), quad))
    };
    scale(block, s, group) => step(s, block.f16(0), block.field(66, 4 * group, 28, 4), 0.5);
}

weight_format! {
    Iq3S: DType::IQ3_S, words 2..110, Signed<32>;
    quad(block, s, quad) => {
        let index = join(s, block.field(66, quad / 8, quad % 8, 1), 8, block.field(2, quad, 0, 8));
        signed(s, s.gather(cast_slice(&IQ3_S_GRID), index), nibble(block, 74, quad))
    };
    scale(block, s, group) => step(s, block.f16(0), nibble(block, 106, group), 2.0);
}

#[inline(always)]
fn nibble<S: Simd>(block: Block<'_, S>, start: usize, index: usize) -> S::I {
    block.field(start, index / 2, index % 2 * 4, 4)
}

/// `d·unit·(scale + ½)`.
#[inline(always)]
fn step<S: Simd>(s: S, d: S::F, scale: S::I, unit: f32) -> S::F {
    times(s, s.mul(d, s.splat(unit)), scale, 0.5)
}

/// The half of a grid's run of eight that holds `quad`.
#[inline(always)]
fn half_run<S: Simd>(s: S, grid: &[[i8; 8]], index: S::I, quad: usize) -> S::I {
    s.gather(cast_slice(grid), join(s, index, 1, s.splat_32(quad as u32 % 2)))
}

/// A quad's four of seven sign bits and an eighth that makes their number even.
#[inline(always)]
fn even_signs<S: Simd>(s: S, seven: S::I, quad: usize) -> S::I {
    const PARITY: [u8; 16] = [0, 8, 8, 0, 8, 0, 0, 8, 8, 0, 0, 8, 0, 8, 8, 0];
    let (high, low) = (s.shr(seven, 4), s.and(seven, s.splat_32(15)));
    if quad.is_multiple_of(2) { low } else { s.or(high, s.lookup(&PARITY, s.xor(high, low))) }
}

/// Negates the bytes whose bit among the four in `signs` is set.
#[inline(always)]
fn signed<S: Simd>(s: S, sizes: S::I, signs: S::I) -> S::I {
    const ALL_IF_SET: [u8; 16] = [0, 0xff, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    let twice = join(s, signs, 7, signs);
    let ones = s.and(join(s, twice, 14, twice), s.splat_8(1));
    s.add_8(s.xor(sizes, s.lookup(&ALL_IF_SET, ones)), ones)
}

/// IQ1's codes, `8·(entry ± ⅛) + 9`.
#[inline(always)]
fn eighths<S: Simd>(s: S, index: S::I, quad: usize, shifts_down: S::I) -> S::I {
    // By an entry's low two bits, and above them whether it shifts down.
    const CODES: [u8; 16] = [10, 18, 0, 2, 8, 16, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    let down = s.and(s.sar(s.shl(shifts_down, 31), 31), s.splat_8(4));
    s.lookup(&CODES, s.or(s.and(half_run(s, &IQ1_GRID, index, quad), s.splat_8(3)), down))
}
