//! Attention's two products for a tile of queries. Both multiply a panel's lines by pairs that are broadcast.
//!
//! For scores, a line has two dimensions of 16 keys, and the pair is those dimensions of a query. For the result, a line
//! has 16 dimensions of two values, and the pair is those tokens' weights. Each lane keeps its own 32-bit sum, and a
//! line that is loaded once serves every query of the tile.

use super::{Pair, Work};
use crate::ops::cache::{Layout, Line, Page};
use crate::simd::{LANES, Simd, at, at_mut, kernel, prefetch_far};

/// Prefetches the next page's keys and values side by side, since one core reads two streams faster than one.
#[derive(Clone, Copy)]
pub(super) struct NextPage {
    streams: [*const u8; 2],
    step_bytes: [usize; 2],
}

impl NextPage {
    /// Covers one half of both heads, in steps of these sizes.
    pub(super) fn new(heads: [&[u8]; 2], half: usize, step_bytes: [usize; 2]) -> Self {
        Self { streams: heads.map(|head| head[half * head.len() / 2..].as_ptr()), step_bytes }
    }

    /// The steps for the product with one side's page. A 16-bit product takes one for each two lines, and a Q4_0
    /// one for each block.
    pub(super) fn step_bytes(side: Layout, both: [Layout; 2]) -> [usize; 2] {
        let steps = match side.nibble_blocks() {
            0 => side.lines() / 2,
            blocks => blocks,
        };
        both.map(|layout| layout.head_bytes / (2 * steps))
    }

    #[inline(always)]
    pub(super) fn step(&mut self) {
        self.prefetch(0);
        self.advance();
    }

    /// Asks for one of the current step's lines in both streams.
    #[inline(always)]
    pub(super) fn prefetch(&self, line: usize) {
        for stream in self.streams {
            prefetch_far(stream.wrapping_add(line * size_of::<Line>()));
        }
    }

    #[inline(always)]
    pub(super) fn advance(&mut self) {
        for (stream, bytes) in self.streams.iter_mut().zip(self.step_bytes) {
            *stream = stream.wrapping_add(bytes);
        }
    }
}

/// Sets the scores of the queries from `first` on, as whole numbers.
pub(super) fn score<S: Simd, const ROWS: usize>(
    s: S,
    keys: &Page<'_>,
    ahead: NextPage,
    first: usize,
    work: &mut Work<'_>,
) {
    let count = keys.lines.len() / 2;
    let queries = &work.queries[first * work.query_pairs..];
    let (stride, scores) = (work.query_pairs, at_mut::<_, ROWS>(work.scores, first));
    kernel!(s, {
        let queries: [&[[Pair; 2]]; ROWS] =
            std::array::from_fn(|row| &queries[row * stride..].as_chunks().0[..count / 2]);
        let mut ahead = ahead;
        for half in 0..2 {
            let dots = products(s, &keys.lines[half * count..][..count], queries, &mut ahead);
            for (scores, dots) in scores.iter_mut().zip(dots) {
                scores[half] = s.to_bytes(dots);
            }
        }
    });
}

/// Adds a page's values to the sums of the queries from `first` on, by the weights that the softmax left.
pub(super) fn add_values<S: Simd, const ROWS: usize>(
    s: S,
    values: &Page<'_>,
    ahead: NextPage,
    first: usize,
    work: &mut Work<'_>,
) {
    let panels = work.panels;
    let weights = at::<_, ROWS>(work.scores, first);
    let running = at::<_, ROWS>(work.running, first);
    let sums = &mut work.sums[first * panels..][..ROWS * panels];
    kernel!(s, {
        let weights: [&[[Pair; 2]]; ROWS] = std::array::from_fn(|row| weights[row][0].as_chunks().0.as_chunks().0);
        let mut ahead = ahead;
        for (panel, lines) in values.lines.as_chunks::<LANES>().0.iter().enumerate().take(panels) {
            let dots = products(s, lines, weights, &mut ahead);
            for (row, dots) in dots.into_iter().enumerate() {
                let sums = &mut sums[row * panels + panel];
                *sums = s.to_array(s.mul_add(s.to_float(dots), s.splat(running[row].page_factor), s.load(sums)));
            }
        }
    });
}

/// For each row of `factors`, the sum of each line times that row's pair for it.
#[inline(always)]
pub(super) fn products<S: Simd, const ROWS: usize>(
    s: S,
    lines: &[Line],
    factors: [&[[Pair; 2]]; ROWS],
    ahead: &mut NextPage,
) -> [S::I; ROWS] {
    let mut dots = [s.splat_32(0); ROWS];
    for (step, lines) in lines.as_chunks::<2>().0.iter().enumerate() {
        ahead.step();
        for (index, line) in lines.iter().enumerate() {
            let pairs = s.load_bytes(line);
            for (dots, factors) in dots.iter_mut().zip(factors) {
                *dots = s.in_order(s.dot_16(*dots, pairs, &factors[step][index]));
            }
        }
    }
    dots
}
