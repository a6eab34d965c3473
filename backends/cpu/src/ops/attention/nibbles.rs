//! Attention's two products over a Q4_0 pool, by 8-bit dot products on the codes where they lie.
//!
//! The other operand is rounded to signed bytes: a query once, and a page's weights for each block of its values, after
//! they have been multiplied by that block's scales. That errs far less than the codes do. The sums over a block are
//! exact, and floats join the blocks in order.
//!
//! A code is its number plus eight, so each product has eight times the sum of its bytes too much. For a query that is
//! known beforehand. The weights' sums are kept lane by lane, in one more panel for each block, and taken off at the end.
//!
//! One token has few queries for a KV head, so the steps between the products count. Where both pools are Q4_0, one
//! kernel therefore takes a tile of queries through a page's keys, the softmax and the values.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast};

use super::Work;
use super::products::NextPage;
use super::softmax::PerToken;
use crate::ops::cache::nibbles::{Block, ZERO_CODE};
use crate::ops::cache::{BLOCK, Line};
use crate::simd::{LANES, Simd, at, at_mut, kernel, tiles, unroll};

/// The queries that share the unpacking of a line.
pub(super) const TILE_QUERIES: usize = 4;
/// The panels of a query's sums for each block of values: its two halves, and the weights' sums.
pub(super) const BLOCK_PANELS: usize = 3;
/// A block's product prefetches half a block of each stream. Prefetches that come in bursts stall the core, so these
/// are the quads, of its 16, before which it asks for a line.
const PREFETCH_QUADS: [usize; size_of::<Block>().div_ceil(2 * size_of::<Line>())] = [0, 3, 6, 10, 13];
const LARGEST_FACTOR: f32 = 127.0;

/// The signed bytes that 32 codes are multiplied by.
pub(super) type Factors = [[u8; 4]; BLOCK / 4];

/// A query's sums for one block of values.
type BlockSums = [[f32; LANES]; BLOCK_PANELS];

/// A block of a rounded query.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct QueryBlock {
    factors: Factors,
    /// Their product with 32 codes of zero.
    offset: f32,
}

/// Writes a query as bytes, and gives what they are to be multiplied by. That isn't finite for a broken query.
pub(super) fn round_query<S: Simd>(s: S, values: &[f32], blocks: &mut [QueryBlock]) -> f32 {
    kernel!(s, {
        let mut largest = s.splat(0.0);
        // A maximum can lose a NaN, but a product with zero keeps it.
        let mut zeros = s.splat(0.0);
        for values in values.as_chunks().0 {
            largest = s.max(largest, s.abs(s.load(values)));
            zeros = s.mul_add(s.load(values), s.splat(0.0), zeros);
        }
        let largest = s.greatest(largest) + s.sum(zeros);
        let factor = s.splat(factor_for(largest));
        for (block, values) in blocks.iter_mut().zip(values.as_chunks::<BLOCK>().0) {
            let low = s.round(s.mul(s.load(at(values, 0)), factor));
            let high = s.round(s.mul(s.load(at(values, LANES)), factor));
            block.factors = cast(s.both_to_i8(low, high));
            block.offset = ZERO_CODE * s.sum(s.to_float(s.add_32(low, high)));
        }
        largest / LARGEST_FACTOR
    })
}

/// What brings numbers of up to this size to the range of a byte.
#[inline(always)]
fn factor_for(largest: f32) -> f32 {
    LARGEST_FACTOR / largest.max(1e-30)
}

/// Takes some queries through a page whose keys and values are both Q4_0.
#[inline(always)]
pub(super) fn attend<S: Simd>(
    s: S,
    [keys, values]: [&[Block]; 2],
    ahead: &[NextPage; 2],
    softcap: f32,
    rows: Range<usize>,
    work: &mut Work<'_>,
) {
    tiles!(row, ROWS in rows.len(), TILE_QUERIES => {
        let first = rows.start + row;
        kernel!(s, {
            let mut weights = score_tile::<S, ROWS>(s, keys, ahead[0], &work.byte_queries[first * keys.len()..]);
            let sums = tile_sums::<ROWS>(&mut work.sums[first * work.panels..], values.len());
            let running = at_mut::<_, ROWS>(work.running, first);
            for row in 0..ROWS {
                weights[row] = running[row].weigh_nibbles(s, softcap, weights[row], sums[row].as_flattened_mut());
            }
            add_to_tile(s, values, &weights, ahead[1], sums, work.byte_weights);
        })
    });
}

/// Sets some queries' scores, as floats. This and [`add_values`] serve caches in which only one pool is Q4_0.
pub(super) fn score<S: Simd>(s: S, keys: &[Block], ahead: NextPage, rows: Range<usize>, work: &mut Work<'_>) {
    tiles!(row, ROWS in rows.len(), TILE_QUERIES => {
        let first = rows.start + row;
        kernel!(s, {
            let scores = score_tile::<S, ROWS>(s, keys, ahead, &work.byte_queries[first * keys.len()..]);
            *at_mut::<_, ROWS>(work.scores, first) = scores.map(cast);
        })
    });
}

/// Adds a page's values to some queries' sums, by the weights that the softmax left as floats.
pub(super) fn add_values<S: Simd>(s: S, values: &[Block], ahead: NextPage, rows: Range<usize>, work: &mut Work<'_>) {
    tiles!(row, ROWS in rows.len(), TILE_QUERIES => {
        let first = rows.start + row;
        kernel!(s, {
            let weights: [PerToken; ROWS] = at(work.scores, first).map(cast);
            let sums = tile_sums(&mut work.sums[first * work.panels..], values.len());
            add_to_tile(s, values, &weights, ahead, sums, work.byte_weights);
        })
    });
}

/// The scores of the first of `all_queries`.
#[inline(always)]
fn score_tile<S: Simd, const ROWS: usize>(
    s: S,
    keys: &[Block],
    ahead: NextPage,
    all_queries: &[QueryBlock],
) -> [PerToken; ROWS] {
    let mut queries: [&[QueryBlock]; ROWS] = [&[]; ROWS];
    unroll!(row < ROWS => queries[row] = &all_queries[row * keys.len()..][..keys.len()]);
    let mut scores = [PerToken::default(); ROWS];
    // With both halves in one loop, the compiler would keep their factors, and spill them.
    unroll!(half < 2 => {
        let mut ahead = ahead;
        let mut sums = [s.splat(0.0); ROWS];
        for (index, block) in keys.iter().enumerate() {
            let mut factors = [&queries[0][index].factors; ROWS];
            unroll!(row < ROWS => factors[row] = &queries[row][index].factors);
            let dots = products::<S, ROWS, 4>(s, at(&block.lines, 4 * half), half, factors, &ahead);
            let scales = s.load_f16(&block.scales[half % 2]);
            for row in 0..ROWS {
                sums[row] = s.mul_add(s.sub(dots[row], s.splat(queries[row][index].offset)), scales, sums[row]);
            }
            ahead.advance();
        }
        for (scores, sums) in scores.iter_mut().zip(sums) {
            scores[half % 2] = s.to_array(sums);
        }
    });
    scores
}

/// The sums of the first queries in `sums`.
#[inline(always)]
fn tile_sums<const ROWS: usize>(sums: &mut [[f32; LANES]], blocks: usize) -> [&mut [BlockSums]; ROWS] {
    let mut rest = sums.as_chunks_mut().0;
    std::array::from_fn(
        #[inline(always)]
        |_| rest.split_off_mut(..blocks).expect("each query has its sums"),
    )
}

#[inline(always)]
fn add_to_tile<S: Simd, const ROWS: usize>(
    s: S,
    values: &[Block],
    weights: &[PerToken; ROWS],
    mut ahead: NextPage,
    sums: [&mut [BlockSums]; ROWS],
    factors: &mut [Factors],
) {
    let all_factors = &mut factors.as_chunks_mut::<ROWS>().0[..values.len()];
    let mut largest_scales = [s.splat(0.0); 2];
    for block in values {
        for (largest, scales) in largest_scales.iter_mut().zip(&block.scales) {
            *largest = s.max(*largest, s.abs(s.load_f16(scales)));
        }
    }
    let mut page_factors = [0.0; ROWS];
    let mut weight_factors = [0.0; ROWS];
    unroll!(row < ROWS => {
        let low = s.mul(s.load(&weights[row][0]), largest_scales[0]);
        let high = s.mul(s.load(&weights[row][1]), largest_scales[1]);
        let largest = s.greatest(s.max(low, high));
        page_factors[row] = largest * (1.0 / LARGEST_FACTOR);
        weight_factors[row] = factor_for(largest)
    });
    // Rounding all the weights first lets the processor overlap their long chains of instructions.
    for row in 0..ROWS {
        let low = s.mul(s.load(&weights[row][0]), s.splat(weight_factors[row]));
        let high = s.mul(s.load(&weights[row][1]), s.splat(weight_factors[row]));
        for ((factors, block), [.., weight_sums]) in all_factors.iter_mut().zip(values).zip(&mut *sums[row]) {
            let low = s.round(s.mul(low, s.load_f16(&block.scales[0])));
            let high = s.round(s.mul(high, s.load_f16(&block.scales[1])));
            factors[row] = cast(s.both_to_i8(low, high));
            add_scaled(s, weight_sums, s.to_float(s.add_32(low, high)), page_factors[row]);
        }
    }
    for (index, (block, factors)) in values.iter().zip(&*all_factors).enumerate() {
        unroll!(half < 2 => {
            let dots = products::<S, ROWS, 8>(s, &block.lines, half, factors.each_ref(), &ahead);
            for row in 0..ROWS {
                add_scaled(s, &mut sums[row][index][half % 2], dots[row], page_factors[row]);
            }
        });
        ahead.advance();
    }
}

#[inline(always)]
fn add_scaled<S: Simd>(s: S, sums: &mut [f32; LANES], values: S::F, factor: f32) {
    *sums = s.to_array(s.mul_add(values, s.splat(factor), s.load(sums)));
}

/// Takes the offsets off a query's sums, and moves the rest to their first panels.
pub(super) fn finish(sums: &mut [[f32; LANES]]) {
    for block in 0..sums.len() / BLOCK_PANELS {
        let [low, high, weight_sums] = *at(sums, BLOCK_PANELS * block);
        let offset = ZERO_CODE * weight_sums.iter().sum::<f32>();
        *at_mut(sums, 2 * block) = [low, high].map(|half| half.map(|sum| sum - offset));
    }
}

/// For each row of `factors`, each lane's product with 32 codes, in the first or the second `half` of a block. Four
/// lines have them in both halves of their bytes, and eight in that half.
#[inline(always)]
fn products<S: Simd, const ROWS: usize, const LINES: usize>(
    s: S,
    lines: &[Line; LINES],
    half: usize,
    factors: [&Factors; ROWS],
    ahead: &NextPage,
) -> [S::F; ROWS] {
    // Sixteen products of a code and a factor fit even a narrow sum.
    let mut dots = [s.splat_32(0); ROWS];
    unroll!(if S::IS_NATIVE, step < 8 => {
        if let Some(line) = PREFETCH_QUADS.iter().position(|&quad| quad == 8 * half + step) {
            ahead.prefetch(line);
        }
        // A line's two nibbles come one after the other, so that it needn't stay in a register.
        let line = step / (8 / LINES) % LINES;
        let turn = step % (8 / LINES);
        let nibble = if LINES == 8 { half } else { turn };
        let codes = s.field_8(s.load_bytes(&lines[line]), 4 * nibble, 4);
        for (dots, factors) in dots.iter_mut().zip(factors) {
            *dots = s.in_order(s.dot(*dots, codes, &factors[turn * LINES + line]));
        }
    });
    let mut results = [s.splat(0.0); ROWS];
    for (result, dots) in results.iter_mut().zip(dots) {
        *result = s.to_float(s.widen(dots));
    }
    results
}
