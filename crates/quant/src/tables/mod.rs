//! The constants that the formats' codes stand for, for kernels to share.
//!
//! The grids and [`IQ4_VALUES`] are those of ggml (MIT licence, copyright the ggml authors), which defines these
//! formats. The 4-bit and 8-bit floats are those of the OCP Microscaling Formats specification.

mod iq1;
mod iq2;
mod iq3;

pub use iq1::IQ1_GRID;
pub use iq2::{IQ2_S_GRID, IQ2_XS_GRID, IQ2_XXS_GRID};
pub use iq3::{IQ3_S_GRID, IQ3_XXS_GRID};

/// The sixteen levels of IQ4_NL and IQ4_XS.
pub const IQ4_VALUES: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// Twice each E2M1 float of MXFP4 and NVFP4, which makes them integers. Their scales are halved to match.
pub const FP4_DOUBLED: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// What IQ1_S and IQ1_M add to or take from every value of a grid's entry.
pub const IQ1_SHIFT: f32 = 0.125;

/// Eight sign bits from the low seven of `bits`: the eighth makes the number of negative values even.
#[inline]
pub const fn even_signs(bits: u8) -> u8 {
    let stored = bits & 127;
    stored | (stored.count_ones() as u8 & 1) << 7
}

/// Half of an MXFP4 block's scale: `2^(exponent - 128)`.
#[inline]
pub const fn mxfp4_half_scale(exponent: u8) -> f32 {
    // The two smallest are subnormal.
    f32::from_bits(if exponent < 2 { 1 << (21 + exponent) } else { (exponent as u32 - 1) << 23 })
}

/// Half of an NVFP4 group's scale, an E4M3 float whose sign is ignored. As in ggml, the NaN `0x7F` counts as zero.
#[inline]
pub const fn nvfp4_half_scale(scale: u8) -> f32 {
    let (exponent, mantissa) = ((scale >> 3 & 15) as u32, (scale & 7) as u32);
    let in_1024ths = match (scale, exponent) {
        (0x7F, _) => 0,
        (_, 0) => mantissa,
        _ => (8 + mantissa) << (exponent - 1),
    };
    in_1024ths as f32 / 1024.0
}

/// Expands a grid that is written with an index into `levels` for each value, the first in the lowest bits.
const fn expand<const WIDTH: usize, const COUNT: usize>(levels: &[i8], packed: [u16; COUNT]) -> [[i8; WIDTH]; COUNT] {
    let bits = levels.len().next_power_of_two().ilog2() as usize;
    let mut grid = [[0; WIDTH]; COUNT];
    let mut at = 0;
    while at < COUNT * WIDTH {
        let (entry, place) = (at / WIDTH, at % WIDTH);
        grid[entry][place] = levels[(packed[entry] as usize >> (place * bits)) % (1 << bits)];
        at += 1;
    }
    grid
}
