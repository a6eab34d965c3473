//! The IQ1, IQ2 and IQ3 types, whose runs of values are entries of grids. Each family has at most sixteen levels, so
//! 4-bit codes hold the same values exactly.

use brisq_quant::tables::{IQ1_GRID, IQ2_S_GRID, IQ2_XS_GRID, IQ2_XXS_GRID, IQ3_S_GRID, IQ3_XXS_GRID, even_signs};
use half::f16;
use tensor_ir::DType;

use super::blocks::{field, word};
use super::pack::Row;

/// Eight values: their levels, and the `scale` that stands for a factor of `2·scale + 1`.
type Run = ([i8; 8], u8);
/// Finds the run with this number in a block.
type ReadRun = fn(&[u8], usize) -> Run;

/// The name of a type's family, and its levels: eight magnitudes, and then their negatives.
pub(super) fn levels(dtype: DType) -> Option<(&'static str, [i8; 16])> {
    let (name, magnitudes): (_, [i8; 8]) = match dtype {
        DType::IQ1_S | DType::IQ1_M => ("IQ1", [1, 7, 9, 0, 0, 0, 0, 0]),
        DType::IQ2_XXS | DType::IQ2_XS | DType::IQ2_S => ("IQ2", [8, 25, 43, 0, 0, 0, 0, 0]),
        DType::IQ3_XXS => ("IQ3_XXS", [4, 12, 20, 28, 36, 44, 52, 62]),
        DType::IQ3_S => ("IQ3_S", [1, 3, 5, 7, 9, 11, 13, 15]),
        _ => return None,
    };
    Some((name, std::array::from_fn(|code| if code < 8 { magnitudes[code] } else { -magnitudes[code - 8] })))
}

pub(super) fn unpack(dtype: DType, bytes: &[u8], row: &mut Row) {
    let (run, factor): (ReadRun, f32) = match dtype {
        DType::IQ1_S => (iq1_s, 0.125),
        DType::IQ1_M => (iq1_m, 0.125),
        DType::IQ2_XXS => (iq2_xxs, 0.125),
        DType::IQ2_XS => (iq2_xs, 0.125),
        DType::IQ2_S => (iq2_s, 0.125),
        DType::IQ3_XXS => (iq3_xxs, 0.25),
        DType::IQ3_S => (iq3_s, 1.0),
        _ => unreachable!("{dtype} has no format"),
    };
    let mut codes = [0; 256];
    for (code, level) in (0..).zip(levels(dtype).into_iter().flat_map(|(_, levels)| levels)) {
        codes[usize::from(level.cast_unsigned())] = code;
    }
    for block in bytes.chunks(dtype.block_bytes()) {
        let scattered = || (0..4).fold(0, |bits, index| bits | half(block, 48 + 2 * index) >> 12 << (4 * index));
        let d = if dtype == DType::IQ1_M { scattered() } else { half(block, 0) };
        row.scales.extend_from_slice(&(f16::from_bits(d).to_f32() * factor).to_le_bytes());
        for index in 0..32 {
            let (levels, scale) = run(block, index);
            let run_codes = levels.map(|level| codes[usize::from(level.cast_unsigned())]);
            row.low::<4>(8, |quad| word(&run_codes, 4 * quad));
            if index % 2 == 0 {
                row.subscales.push(2 * scale + 1);
            }
        }
    }
}

fn half(bytes: &[u8], at: usize) -> u16 {
    u16::from_le_bytes([bytes[at], bytes[at + 1]])
}

fn shifted(index: usize, down: bool) -> [i8; 8] {
    IQ1_GRID[index].map(|entry| 8 * entry + if down { -1 } else { 1 })
}

fn signed(signs: u8, magnitude: impl Fn(usize) -> i8) -> [i8; 8] {
    std::array::from_fn(|i| if signs >> i & 1 == 1 { -magnitude(i) } else { magnitude(i) })
}

fn iq1_s(block: &[u8], run: usize) -> Run {
    let bits = usize::from(half(block, 34 + run / 4 * 2));
    (shifted((bits >> (run % 4 * 3) & 7) << 8 | usize::from(block[2 + run]), bits >> 15 == 1), (bits >> 12 & 7) as u8)
}

fn iq1_m(block: &[u8], run: usize) -> Run {
    let (top, scale) = (field::<4>(&block[32..], run), half(block, 48 + run / 8 * 2) >> (run / 2 % 4 * 3) & 7);
    (shifted(usize::from(top & 7) << 8 | usize::from(block[run]), top >> 3 == 1), scale as u8)
}

fn iq2_xxs(block: &[u8], run: usize) -> Run {
    let (bits, entry) = (word(block, 6 + run / 4 * 8), &IQ2_XXS_GRID[usize::from(block[2 + run / 4 * 8 + run % 4])]);
    (signed(even_signs((bits >> (run % 4 * 7)) as u8), |i| entry[i]), (bits >> 28) as u8)
}

fn iq2_xs(block: &[u8], run: usize) -> Run {
    let bits = half(block, 2 + 2 * run);
    let entry = &IQ2_XS_GRID[usize::from(bits & 511)];
    (signed(even_signs((bits >> 9) as u8), |i| entry[i]), field::<4>(&block[66..], run / 2))
}

fn iq2_s(block: &[u8], run: usize) -> Run {
    let entry = &IQ2_S_GRID[usize::from(field::<2>(&block[66..], run)) << 8 | usize::from(block[2 + run])];
    (signed(block[34 + run], |i| entry[i]), field::<4>(&block[74..], run / 2))
}

fn iq3_xxs(block: &[u8], run: usize) -> Run {
    let bits = word(block, 66 + run / 4 * 4);
    let magnitude = |i: usize| IQ3_XXS_GRID[usize::from(block[2 + 2 * run + i / 4])][i % 4];
    (signed(even_signs((bits >> (run % 4 * 7)) as u8), magnitude), (bits >> 28) as u8)
}

fn iq3_s(block: &[u8], run: usize) -> Run {
    let index = |quad: usize| usize::from(field::<1>(&block[66..], quad)) << 8 | usize::from(block[2 + quad]);
    (signed(block[74 + run], |i| IQ3_S_GRID[index(2 * run + i / 4)][i % 4]), field::<4>(&block[106..], run / 4))
}
