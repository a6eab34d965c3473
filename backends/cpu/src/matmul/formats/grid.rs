//! The IQ1, IQ2 and IQ3 formats, whose codes index a grid of short runs of values.
//!
//! Looking up 16 rows' entries is the costly part, so an entry is made as small as one lane: a *run* of eight weights,
//! a nibble each. Byte `p` has weight `p` in its low nibble and weight `4 + p` in its high one. A nibble's upper three
//! bits choose one of the grid's levels, and its lowest bit is left for the sign. Packing moves the signs of four runs
//! to where one shift puts them in those bits. A byte shuffle then turns nibbles into codes.

use std::ops::Range;

use brisq_quant::tables::{IQ1_GRID, IQ2_S_GRID, IQ2_XS_GRID, IQ2_XXS_GRID, IQ3_S_GRID, IQ3_XXS_GRID};
use tensor_ir::DType;

use super::{Block, Format, Indices, Simd, join};
use crate::matmul::activations::Small;
use crate::simd::{at, unroll};

const IQ1_LEVELS: &[i8] = &[-1, 0, 1];
const IQ2_LEVELS: &[i8] = &[8, 25, 43];
const IQ3_XXS_LEVELS: &[i8] = &[4, 12, 20, 28, 36, 44, 52, 62];
const IQ3_S_LEVELS: &[i8] = &[1, 3, 5, 7, 9, 11, 13, 15];

static IQ1_ENTRIES: [[u8; 4]; 2048] = entries(&IQ1_GRID, IQ1_LEVELS);
static IQ2_XXS_ENTRIES: [[u8; 4]; 256] = entries(&IQ2_XXS_GRID, IQ2_LEVELS);
static IQ2_XS_ENTRIES: [[u8; 4]; 512] = entries(&IQ2_XS_GRID, IQ2_LEVELS);
static IQ2_S_ENTRIES: [[u8; 4]; 1024] = entries(&IQ2_S_GRID, IQ2_LEVELS);
static IQ3_XXS_ENTRIES: [[u8; 4]; 256] = entries(&IQ3_XXS_GRID, IQ3_XXS_LEVELS);
static IQ3_S_ENTRIES: [[u8; 4]; 512] = entries(&IQ3_S_GRID, IQ3_S_LEVELS);

/// IQ1's codes are `8·(level ± ⅛) + 9`. The lowest bit of a nibble says that the run shifts down.
const IQ1_CODES: [u8; 16] = [2, 0, 10, 8, 18, 16, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
const IQ2_CODES: [u8; 16] = signed_codes(IQ2_LEVELS);
const IQ3_XXS_CODES: [u8; 16] = signed_codes(IQ3_XXS_LEVELS);
const IQ3_S_CODES: [u8; 16] = signed_codes(IQ3_S_LEVELS);

/// The lowest bit of each nibble.
const SIGN_BITS: u32 = 0x1111_1111;
const TOP_NIBBLE: u32 = 0xf000_0000;

const fn entries<const WIDTH: usize, const COUNT: usize>(
    grid: &[[i8; WIDTH]; COUNT],
    levels: &[i8],
) -> [[u8; 4]; COUNT] {
    let mut entries = [[0; 4]; COUNT];
    let mut index = 0;
    while index < COUNT * WIDTH {
        let entry = index / WIDTH;
        let weight = index % WIDTH;
        let mut level = 0;
        while levels[level] != grid[entry][weight] {
            level += 1;
        }
        entries[entry][weight % 4] |= (level as u8) << (1 + weight / 4 * 4);
        index += 1;
    }
    entries
}

/// Each level and then its negative, offset by the largest level.
const fn signed_codes(levels: &[i8]) -> [u8; 16] {
    let zero = levels[levels.len() - 1];
    let mut codes = [0; 16];
    let mut level = 0;
    while level < levels.len() {
        codes[2 * level] = (zero + levels[level]) as u8;
        codes[2 * level + 1] = (zero - levels[level]) as u8;
        level += 1;
    }
    codes
}

/// Moves four runs of `bits` signs, seven or eight, such that bit `run` of a weight's nibble is its sign in that run.
/// The sign of weight 5 of run 2, say, goes to bit 2 of the high nibble of byte 1.
#[inline(always)]
fn spread_signs(word: u32, bits: usize) -> u32 {
    let mut spread = 0;
    for run in 0..4 {
        let signs = word >> (bits * run);
        let seven = signs & 0x7f;
        // Copies that lie seven bits apart bring bits `p` and `4 + p` to the two nibbles of byte `p`.
        let twice = seven | seven << 7;
        let eighth = if bits == 8 { (signs & 0x80) << 21 } else { 0 };
        spread |= ((twice | twice << 14) & SIGN_BITS | eighth) << run;
    }
    spread
}

/// [`spread_signs`] for seven signs a run, which leaves the word's top nibble where it is. The eighth sign makes a run's
/// number of negatives even. So each nibble keeps the parity of the signs up to it, from which one shift gives all eight.
#[inline(always)]
fn spread_seven(word: u32) -> u32 {
    let mut parities = spread_signs(word, 7);
    for distance in [4, 8, 16] {
        parities ^= parities << distance;
    }
    parities & !TOP_NIBBLE | word & TOP_NIBBLE
}

/// All eight signs of four runs, from what [`spread_seven`] made.
#[inline(always)]
fn with_even_signs<S: Simd>(s: S, word: S::I) -> S::I {
    s.xor(s.and(word, s.splat_32(!TOP_NIBBLE)), s.shl(word, 4))
}

/// Gives a run's nibbles their signs, from those of four runs.
#[inline(always)]
fn signed<S: Simd>(s: S, nibbles: S::I, signs: S::I, run: usize) -> S::I {
    s.or(nibbles, s.and(s.shr(signs, run), s.splat_32(SIGN_BITS)))
}

/// Gives all of a run's nibbles the bit at `position` of `word`.
#[inline(always)]
fn shifted<S: Simd>(s: S, nibbles: S::I, word: S::I, position: usize) -> S::I {
    s.or(nibbles, s.and(s.sar(s.shl(word, 31 - position), 31), s.splat_32(SIGN_BITS)))
}

/// Takes both quads of each of a group's `RUNS` runs.
#[inline(always)]
fn each_run<S: Simd, const RUNS: usize>(
    s: S,
    codes: &[u8; 16],
    mut take: impl FnMut(usize, S::I),
    nibbles: impl Fn(usize) -> S::I,
) {
    unroll!(if S::IS_NATIVE, run < RUNS => take_run(s, codes, run, nibbles(run), &mut take));
}

#[inline(always)]
fn take_run<S: Simd>(s: S, codes: &[u8; 16], run: usize, nibbles: S::I, take: &mut impl FnMut(usize, S::I)) {
    take(2 * run, s.lookup(codes, s.field_8(nibbles, 0, 4)));
    take(2 * run + 1, s.lookup(codes, s.field_8(nibbles, 4, 4)));
}

#[inline(always)]
fn nibble<S: Simd>(block: Block<'_, S>, start: usize, index: usize) -> S::I {
    block.field(start, index / 2, index % 2 * 4, 4)
}

/// `d·unit·(scale + ½)`.
#[inline(always)]
fn step<S: Simd>(s: S, d: S::F, scale: S::I, unit: f32) -> S::F {
    s.mul(d, s.mul_add(s.to_float(scale), s.splat(unit), s.splat(unit / 2.0)))
}

pub(in crate::matmul) struct Iq1S;

impl Format for Iq1S {
    const DTYPE: DType = DType::IQ1_S;
    const WORDS: Range<usize> = 2..50;
    type Codes = Small<32, 9>;
    const STREAMS_TILES: bool = false;
    const INDICES: usize = 32;

    #[inline(always)]
    fn index<S: Simd>(block: Block<'_, S>, run: usize) -> S::I {
        join(block.s, block.field(34, run / 4 * 2, run % 4 * 3, 3), 8, block.field(2, run, 0, 8))
    }

    #[inline(always)]
    fn unpack<S: Simd>(block: Block<'_, S>, indices: &Indices, group: usize, take: impl FnMut(usize, S::I)) {
        let s = block.s;
        each_run::<S, 4>(
            s,
            &IQ1_CODES,
            take,
            #[inline(always)]
            |run| {
                shifted(s, s.gather(&IQ1_ENTRIES, &indices[4 * group + run], 0), block.field(34, 2 * group, 0, 16), 15)
            },
        );
    }

    #[inline(always)]
    fn scale<S: Simd>(block: Block<'_, S>, group: usize) -> S::F {
        let s = block.s;
        step(s, block.f16(0), block.field(34, 2 * group, 12, 3), 0.25)
    }
}

pub(in crate::matmul) struct Iq1M;

impl Format for Iq1M {
    const DTYPE: DType = DType::IQ1_M;
    const WORDS: Range<usize> = 0..56;
    type Codes = Small<16, 9>;
    const STREAMS_TILES: bool = false;
    const INDICES: usize = 32;

    #[inline(always)]
    fn index<S: Simd>(block: Block<'_, S>, run: usize) -> S::I {
        join(block.s, block.field(32, run / 2, run % 2 * 4, 3), 8, block.field(0, run, 0, 8))
    }

    #[inline(always)]
    fn unpack<S: Simd>(block: Block<'_, S>, indices: &Indices, group: usize, take: impl FnMut(usize, S::I)) {
        let s = block.s;
        each_run::<S, 2>(
            s,
            &IQ1_CODES,
            take,
            #[inline(always)]
            |run| {
                shifted(
                    s,
                    s.gather(&IQ1_ENTRIES, &indices[2 * group + run], 0),
                    block.field(32, group, 0, 8),
                    4 * run + 3,
                )
            },
        );
    }

    #[inline(always)]
    fn scale<S: Simd>(block: Block<'_, S>, group: usize) -> S::F {
        let s = block.s;
        let mut d = s.splat_32(0);
        for nibble in 0..4 {
            d = join(s, block.field(48, 2 * nibble, 12, 4), 4 * nibble, d);
        }
        // An f16's bits in an f32's places, with the exponent then rebiased.
        let d = s.with_bits(s.and(s.sar(s.shl(d, 16), 3), s.splat_32(0x8fff_e000)));
        let d = s.mul(d, s.splat(f32::from_bits((127 + 112) << 23)));
        step(s, d, block.field(48, group / 4 * 2, group % 4 * 3, 3), 0.25)
    }
}

pub(in crate::matmul) struct Iq2Xxs;

impl Format for Iq2Xxs {
    const DTYPE: DType = DType::IQ2_XXS;
    const WORDS: Range<usize> = 2..66;
    type Codes = Small<32, 43>;
    const STREAMS_TILES: bool = false;

    #[inline(always)]
    fn arrange(offset: usize, word: u32) -> u32 {
        if offset % 8 == 6 { spread_seven(word) } else { word }
    }

    #[inline(always)]
    fn unpack<S: Simd>(block: Block<'_, S>, _: &Indices, group: usize, take: impl FnMut(usize, S::I)) {
        let s = block.s;
        let runs = s.gather_four(&IQ2_XXS_ENTRIES, block.word_bytes(2 + 8 * group));
        let signs = with_even_signs(s, block.word(6 + 8 * group));
        each_run::<S, 4>(
            s,
            &IQ2_CODES,
            take,
            #[inline(always)]
            |run| signed(s, runs[run], signs, run),
        );
    }

    #[inline(always)]
    fn scale<S: Simd>(block: Block<'_, S>, group: usize) -> S::F {
        step(block.s, block.f16(0), block.field(2 + 8 * group, 4, 28, 4), 0.25)
    }
}

/// Packing lays each four runs out as IQ2_XXS does, with the ninth bits of their indices in place of the scale.
pub(in crate::matmul) struct Iq2Xs;

impl Format for Iq2Xs {
    const DTYPE: DType = DType::IQ2_XS;
    const WORDS: Range<usize> = 2..74;
    type Codes = Small<16, 43>;
    const STREAMS_TILES: bool = false;
    const INDICES: usize = 32;

    #[inline(always)]
    fn index<S: Simd>(block: Block<'_, S>, run: usize) -> S::I {
        let start = 2 + run / 4 * 8;
        join(block.s, block.field(start, 4, 28 + run % 4, 1), 8, block.field(start, run % 4, 0, 8))
    }

    #[inline(always)]
    fn word(block: &[u8], offset: usize) -> [u8; 4] {
        if offset >= 66 {
            return *at(block, offset);
        }
        let runs: [[u8; 2]; 4] = bytemuck::cast(*at::<u8, 8>(block, 2 + offset / 8 * 8));
        if offset % 8 == 2 {
            return runs.map(|[low, _]| low);
        }
        let mut word = 0;
        for (run, [_, high]) in runs.into_iter().enumerate() {
            word |= u32::from(high >> 1) << (7 * run) | u32::from(high & 1) << (28 + run);
        }
        word.to_le_bytes()
    }

    #[inline(always)]
    fn arrange(offset: usize, word: u32) -> u32 {
        if offset < 66 && offset % 8 == 6 { spread_seven(word) } else { word }
    }

    #[inline(always)]
    fn unpack<S: Simd>(block: Block<'_, S>, indices: &Indices, group: usize, take: impl FnMut(usize, S::I)) {
        let s = block.s;
        each_run::<S, 2>(
            s,
            &IQ2_CODES,
            take,
            #[inline(always)]
            |run| {
                let nibbles = s.gather(&IQ2_XS_ENTRIES, &indices[2 * group + run], 0);
                signed(s, nibbles, with_even_signs(s, block.word(6 + group / 2 * 8)), group % 2 * 2 + run)
            },
        );
    }

    #[inline(always)]
    fn scale<S: Simd>(block: Block<'_, S>, group: usize) -> S::F {
        let s = block.s;
        step(s, block.f16(0), nibble(block, 66, group), 0.25)
    }
}

pub(in crate::matmul) struct Iq2S;

impl Format for Iq2S {
    const DTYPE: DType = DType::IQ2_S;
    const WORDS: Range<usize> = 2..82;
    type Codes = Small<16, 43>;
    const STREAMS_TILES: bool = false;
    const INDICES: usize = 32;

    #[inline(always)]
    fn index<S: Simd>(block: Block<'_, S>, run: usize) -> S::I {
        join(block.s, block.field(66, run / 4, run % 4 * 2, 2), 8, block.field(2, run, 0, 8))
    }

    #[inline(always)]
    fn arrange(offset: usize, word: u32) -> u32 {
        if (34..66).contains(&offset) { spread_signs(word, 8) } else { word }
    }

    #[inline(always)]
    fn unpack<S: Simd>(block: Block<'_, S>, indices: &Indices, group: usize, take: impl FnMut(usize, S::I)) {
        let s = block.s;
        each_run::<S, 2>(
            s,
            &IQ2_CODES,
            take,
            #[inline(always)]
            |run| {
                let nibbles = s.gather(&IQ2_S_ENTRIES, &indices[2 * group + run], 0);
                signed(s, nibbles, block.word(34 + group / 2 * 4), group % 2 * 2 + run)
            },
        );
    }

    #[inline(always)]
    fn scale<S: Simd>(block: Block<'_, S>, group: usize) -> S::F {
        let s = block.s;
        step(s, block.f16(0), nibble(block, 74, group), 0.25)
    }
}

/// An entry of the IQ3 grids is half a run.
pub(in crate::matmul) struct Iq3Xxs;

impl Format for Iq3Xxs {
    const DTYPE: DType = DType::IQ3_XXS;
    const WORDS: Range<usize> = 2..98;
    type Codes = Small<32, 62>;
    const STREAMS_TILES: bool = false;

    #[inline(always)]
    fn arrange(offset: usize, word: u32) -> u32 {
        if offset >= 66 { spread_seven(word) } else { word }
    }

    #[inline(always)]
    fn unpack<S: Simd>(block: Block<'_, S>, _: &Indices, group: usize, mut take: impl FnMut(usize, S::I)) {
        let s = block.s;
        let signs = with_even_signs(s, block.word(66 + 4 * group));
        unroll!(if S::IS_NATIVE, word < 2 => {
            let [a, b, c, d] = s.gather_four(&IQ3_XXS_ENTRIES, block.word_bytes(2 + 8 * group + 4 * word));
            let run = 2 * word;
            take_run(s, &IQ3_XXS_CODES, run, signed(s, join(s, b, 4, a), signs, run), &mut take);
            take_run(s, &IQ3_XXS_CODES, run + 1, signed(s, join(s, d, 4, c), signs, run + 1), &mut take)
        });
    }

    #[inline(always)]
    fn scale<S: Simd>(block: Block<'_, S>, group: usize) -> S::F {
        step(block.s, block.f16(0), block.field(66, 4 * group, 28, 4), 0.5)
    }
}

pub(in crate::matmul) struct Iq3S;

impl Format for Iq3S {
    const DTYPE: DType = DType::IQ3_S;
    const WORDS: Range<usize> = 2..110;
    type Codes = Small<32, 15>;
    const STREAMS_TILES: bool = false;
    const INDICES: usize = 64;

    #[inline(always)]
    fn index<S: Simd>(block: Block<'_, S>, quad: usize) -> S::I {
        join(block.s, block.field(66, quad / 8, quad % 8, 1), 8, block.field(2, quad, 0, 8))
    }

    #[inline(always)]
    fn arrange(offset: usize, word: u32) -> u32 {
        if (74..106).contains(&offset) { spread_signs(word, 8) } else { word }
    }

    #[inline(always)]
    fn unpack<S: Simd>(block: Block<'_, S>, indices: &Indices, group: usize, take: impl FnMut(usize, S::I)) {
        let s = block.s;
        each_run::<S, 4>(
            s,
            &IQ3_S_CODES,
            take,
            #[inline(always)]
            |run| {
                let first = s.gather(&IQ3_S_ENTRIES, &indices[8 * group + 2 * run], 0);
                let second = s.gather(&IQ3_S_ENTRIES, &indices[8 * group + 2 * run + 1], 0);
                signed(s, join(s, second, 4, first), block.word(74 + 4 * group), run)
            },
        );
    }

    #[inline(always)]
    fn scale<S: Simd>(block: Block<'_, S>, group: usize) -> S::F {
        let s = block.s;
        step(s, block.f16(0), nibble(block, 106, group), 2.0)
    }
}
