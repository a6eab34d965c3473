//! Attention's two products for a tile of queries. Both multiply a panel's lines by pairs that are broadcast.

use super::{Pair, Work};
use crate::ops::cache::{Line, Page};
use crate::simd::{LANES, Simd, at, at_mut, kernel, prefetch, prefetch_far, prefetch_run};

/// For two streams, about as many cache lines as a core can wait for at once.
const HEAD_START: usize = 768;

/// Prefetches the next page's keys and values side by side, since one core reads two streams faster than one.
#[derive(Clone, Copy)]
pub(super) struct Lookahead {
    streams: [*const u8; 2],
    step_bytes: [usize; 2],
}

impl Lookahead {
    /// Covers one half of both heads while `lines` lines are multiplied. It asks for the first bytes at once, which keeps
    /// memory busy during the work that comes before the products.
    #[inline(always)]
    pub(super) fn start(heads: [&[u8]; 2], half: usize, lines: usize) -> Self {
        let mut ahead = Self { streams: [std::ptr::null(); 2], step_bytes: [0; 2] };
        for (index, head) in heads.into_iter().enumerate() {
            let part = &head[half * head.len() / 2..][..head.len() / 2];
            let (first, rest) = part.split_at(part.len().min(HEAD_START));
            prefetch_run(first.as_ptr(), first.len());
            ahead.streams[index] = rest.as_ptr();
            ahead.step_bytes[index] = rest.len().div_ceil(lines / 2);
        }
        ahead
    }

    /// The share of two lines.
    #[inline(always)]
    pub(super) fn step(&mut self) {
        for (stream, bytes) in self.streams.iter_mut().zip(self.step_bytes) {
            prefetch_far(*stream);
            *stream = stream.wrapping_add(bytes);
        }
    }
}

/// Sets the scores of the queries from `first` on, as whole numbers.
pub(super) fn score<S: Simd, const ROWS: usize>(
    s: S,
    keys: &Page<'_>,
    ahead: Lookahead,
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
    ahead: Lookahead,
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
            // A task's sums don't all fit the first-level cache.
            for row in 0..ROWS {
                prefetch(sums.as_ptr().wrapping_add(row * panels + panel).cast());
            }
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
fn products<S: Simd, const ROWS: usize>(
    s: S,
    lines: &[Line],
    factors: [&[[Pair; 2]]; ROWS],
    ahead: &mut Lookahead,
) -> [S::I; ROWS] {
    let mut dots = [s.splat_32(0); ROWS];
    let steps = lines.as_chunks().0;
    // The first step stands apart, so that the compiler can drop its adds of zero.
    add_step(s, &mut dots, &steps[0], factors, 0);
    ahead.step();
    for step in 1..steps.len() {
        add_step(s, &mut dots, &steps[step], factors, step);
        ahead.step();
    }
    dots
}

#[inline(always)]
fn add_step<S: Simd, const ROWS: usize>(
    s: S,
    dots: &mut [S::I; ROWS],
    lines: &[Line; 2],
    factors: [&[[Pair; 2]]; ROWS],
    step: usize,
) {
    for (index, line) in lines.iter().enumerate() {
        let pairs = s.load_bytes(line);
        for (dots, factors) in dots.iter_mut().zip(factors) {
            *dots = s.in_order(s.dot_16(*dots, pairs, &factors[step][index]));
        }
    }
}
