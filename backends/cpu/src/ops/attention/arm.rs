//! Attention's two products by Arm's 8-bit dot products, which have twice the throughput of its 16-bit multiplies.
//!
//! Each number is split into `256·high + low`, both signed bytes, so a product has four terms. All are added, so the
//! sums are exact. Without `low·low`, a head with one huge channel would be less precise than in F16.
//!
//! A few queries split a page in registers. More of them split it once, to memory, where `smmla` also has it zipped.
//! Every path adds the same terms, so all give the same bits.

use std::arch::aarch64::int32x4_t;
use std::ops::Range;

use bytemuck::{cast, cast_slice, cast_slice_mut};

use super::products::NextPage;
use super::softmax::LARGEST_WEIGHT;
use super::{Pair, QUERY_LENGTH, Work};
use crate::ops::cache::{Line, Page};
use crate::simd::neon::Neon;
use crate::simd::sdot::{I8mm, LARGEST_TO_SPLIT, Words};
use crate::simd::{LANES, Simd, at, kernel, tiles, unroll};

/// With fewer queries, splitting a page to memory costs more than it saves.
const FEWEST_FOR_SDOT: usize = 8;
const FEWEST_FOR_SMMLA: usize = 4;
/// The queries whose terms fill 24 registers.
const TILE_QUERIES: usize = 2;
const _: () = assert!(QUERY_LENGTH.max(LARGEST_WEIGHT) < LARGEST_TO_SPLIT as f32);

/// A query's numbers for four lines, as [`Neon::split_factors`] gives them.
type Factors = [u8; 16];
/// The sums of `low·low`, of both mixed terms, and of `high·high`.
type Terms = [Words; 3];

/// Splits rounded queries in place.
pub(super) fn split_queries(s: Neon<true>, pairs: &mut [Pair]) {
    for factors in cast_slice_mut::<_, Factors>(pairs) {
        *factors = s.split_factors(*factors);
    }
}

/// Sets some queries' scores, as whole numbers.
pub(super) fn score(s: Neon<true>, keys: &Page<'_>, ahead: NextPage, rows: Range<usize>, work: &mut Work<'_>) {
    multiply::<Scores>(s, keys.lines, ahead, rows, work);
}

/// Adds a page's values to some queries' sums, by the weights that the softmax left.
pub(super) fn add_values(s: Neon<true>, values: &Page<'_>, ahead: NextPage, rows: Range<usize>, work: &mut Work<'_>) {
    for [weights, _] in &mut work.scores[rows.clone()] {
        for factors in weights.as_chunks_mut().0 {
            *factors = s.split_factors(*factors);
        }
    }
    multiply::<WeightedValues>(s, values.lines, ahead, rows, work);
}

/// What differs between the two products.
trait Product {
    /// The runs of four lines in a panel, of a page that has so many.
    fn panel_steps(page_steps: usize) -> usize;
    /// A query's factors, and whatever follows them.
    fn factors<'a>(work: &'a Work<'_>, row: usize) -> &'a [Factors];
    /// Takes what [`join`] gave for a query and a panel.
    fn store(s: Neon<true>, work: &mut Work<'_>, row: usize, panel: usize, dots: Words);
}

struct Scores;

impl Product for Scores {
    #[inline(always)]
    fn panel_steps(page_steps: usize) -> usize {
        page_steps / 2
    }

    #[inline(always)]
    fn factors<'a>(work: &'a Work<'_>, row: usize) -> &'a [Factors] {
        work.queries[row * work.query_pairs..].as_flattened().as_chunks().0
    }

    #[inline(always)]
    fn store(s: Neon<true>, work: &mut Work<'_>, row: usize, panel: usize, dots: Words) {
        work.scores[row][panel] = s.to_bytes(dots);
    }
}

struct WeightedValues;

impl Product for WeightedValues {
    #[inline(always)]
    fn panel_steps(_: usize) -> usize {
        LANES / 4
    }

    #[inline(always)]
    fn factors<'a>(work: &'a Work<'_>, row: usize) -> &'a [Factors] {
        work.scores[row][0].as_chunks().0
    }

    #[inline(always)]
    fn store(s: Neon<true>, work: &mut Work<'_>, row: usize, panel: usize, dots: Words) {
        let sums = &mut work.sums[row * work.panels + panel];
        *sums = s.to_array(s.mul_add(s.to_float(dots), s.splat(work.running[row].page_factor), s.load(sums)));
    }
}

fn multiply<P: Product>(s: Neon<true>, lines: &[Line], ahead: NextPage, mut rows: Range<usize>, work: &mut Work<'_>) {
    let fewest = if s.i8mm().is_some() { FEWEST_FOR_SMMLA } else { FEWEST_FOR_SDOT };
    if rows.len() >= fewest {
        let buffer = std::mem::take(&mut work.split_page);
        let split = &mut buffer[..lines.len()];
        let pairs = rows.start..rows.end - rows.len() % 2;
        rows.start = pairs.end;
        split_page(s, lines, split, ahead);
        match s.i8mm() {
            Some(m) => kernel!(m, sweep::<P, 2>(s, Zipped(m), split, pairs, work)),
            None => kernel!(s, sweep::<P, 2>(s, Split(s), split, pairs, work)),
        }
        work.split_page = buffer;
    }
    tiles!(row, ROWS in rows.len(), TILE_QUERIES => {
        let first = rows.start + row;
        kernel!(s, sweep::<P, ROWS>(s, Whole(s, ahead), lines, first..first + ROWS, work))
    });
}

/// Makes a page [`Zipped`] if the level has `smmla`, and else [`Split`].
fn split_page(s: Neon<true>, lines: &[Line], split: &mut [Line], mut ahead: NextPage) {
    for (lines, split) in lines.as_chunks::<4>().0.iter().zip(split.as_chunks_mut::<4>().0) {
        ahead.step();
        ahead.step();
        let mut halves = [[s.splat_32(0); 2]; 2];
        for ([low, high], [first, second]) in halves.iter_mut().zip(lines.as_chunks().0) {
            for run in 0..4 {
                [low[run], high[run]] = s.split_numbers(at(first, 16 * run), at(second, 16 * run));
            }
        }
        let [early, late] = halves;
        *split = match s.i8mm() {
            Some(m) => cast([m.zip_quads(early[0], late[0]), m.zip_quads(early[1], late[1])]),
            None => cast(halves),
        };
    }
}

/// Takes queries through a page, in tiles of `ROWS`.
#[inline(always)]
fn sweep<P: Product, const ROWS: usize>(
    s: Neon<true>,
    mut form: impl Form<ROWS>,
    lines: &[Line],
    rows: Range<usize>,
    work: &mut Work<'_>,
) {
    let steps: &[[Line; 4]] = cast_slice(lines);
    let count = P::panel_steps(steps.len());
    for first in rows.step_by(ROWS) {
        for (panel, steps) in steps.chunks_exact(count).enumerate() {
            let mut factors: [&[Factors]; ROWS] = [&[]; ROWS];
            unroll!(row < ROWS => factors[row] = &P::factors(work, first + row)[..count]);
            let mut terms = [[s.splat_32(0); 3]; ROWS];
            for (step, lines) in steps.iter().enumerate() {
                let mut of_step = [&factors[0][step]; ROWS];
                unroll!(row < ROWS => of_step[row] = &factors[row][step]);
                form.add(&mut terms, lines, of_step);
            }
            let mut dots = [s.splat_32(0); ROWS];
            unroll!(row < ROWS => dots[row] = join(s, terms[row]));
            let dots = form.by_query(dots);
            unroll!(row < ROWS => P::store(s, work, first + row, panel, dots[row]));
        }
    }
}

/// The sum of the terms. It fits 32 bits, though the steps towards it may wrap.
#[inline(always)]
fn join(s: Neon<true>, [low, mixed, high]: Terms) -> Words {
    let upper = s.add_32(s.shl(high, 8), mixed);
    s.add_32(s.shl(upper, 8), low)
}

/// The form that a page is in.
trait Form<const ROWS: usize> {
    /// Adds the terms of four lines.
    fn add(&mut self, terms: &mut [Terms; ROWS], lines: &[Line; 4], factors: [&Factors; ROWS]);

    /// Puts a tile's sums in order: a vector for each query.
    #[inline(always)]
    fn by_query(&self, dots: [Words; ROWS]) -> [Words; ROWS] {
        dots
    }
}

/// As the cache holds it. Reading it prefetches the next page.
struct Whole(Neon<true>, NextPage);

impl<const ROWS: usize> Form<ROWS> for Whole {
    #[inline(always)]
    fn add(&mut self, terms: &mut [Terms; ROWS], lines: &[Line; 4], factors: [&Factors; ROWS]) {
        let Self(s, ahead) = self;
        ahead.step();
        ahead.step();
        unroll!(part < 8 => {
            let half = part / 4 % 2;
            let run = part % 4;
            let bytes = s.split_numbers(at(&lines[2 * half], 16 * run), at(&lines[2 * half + 1], 16 * run));
            add_terms(*s, terms, bytes, factors, half, run);
            // Otherwise the compiler loads all four lines at once, and spills the sums.
            if ROWS == TILE_QUERIES && part % 2 == 1 {
                keep_in_order(*s, terms);
            }
        });
    }
}

#[inline(always)]
fn keep_in_order<const ROWS: usize>(s: Neon<true>, terms: &mut [Terms; ROWS]) {
    for [low, mixed, high] in terms {
        *low = s.in_order(*low);
        *mixed = s.in_order(*mixed);
        *high = s.in_order(*high);
    }
}

/// Each two lines have become their low bytes and their high bytes.
struct Split(Neon<true>);

impl Form<2> for Split {
    #[inline(always)]
    fn add(&mut self, terms: &mut [Terms; 2], lines: &[Line; 4], factors: [&Factors; 2]) {
        let s = self.0;
        unroll!(part < 8 => {
            let half = part / 4 % 2;
            let run = part % 4;
            let bytes = [s.load_bytes(&lines[2 * half])[run], s.load_bytes(&lines[2 * half + 1])[run]];
            add_terms(s, terms, bytes, factors, half, run)
        });
    }
}

/// Adds the terms of one half of four lines, for a run of four lanes.
#[inline(always)]
fn add_terms<const ROWS: usize>(
    s: Neon<true>,
    terms: &mut [Terms; ROWS],
    [low, high]: [int32x4_t; 2],
    factors: [&Factors; ROWS],
    half: usize,
    run: usize,
) {
    for (terms, factors) in terms.iter_mut().zip(factors) {
        terms[1][run] = s.dot_register(terms[1][run], low, factors, 2 + half);
        terms[0][run] = s.dot_register(terms[0][run], low, factors, half);
        terms[2][run] = s.dot_register(terms[2][run], high, factors, 2 + half);
        terms[1][run] = s.dot_register(terms[1][run], high, factors, half);
    }
}

/// Each four lines have become the low bytes of the first eight lanes and of the others, and then the high bytes.
/// A tile's sums are [`I8mm`]'s squares, for the first eight lanes and for the others.
struct Zipped(I8mm);

impl Form<2> for Zipped {
    #[inline(always)]
    fn add(&mut self, terms: &mut [Terms; 2], lines: &[Line; 4], factors: [&Factors; 2]) {
        let m = self.0;
        let [low_factors, high_factors] = m.zip_halves(*factors[0], *factors[1]);
        unroll!(half < 2 => {
            let terms = &mut terms[half % 2];
            let low = m.neon().load_bytes(&lines[half % 2]);
            terms[1] = m.dot_squares(terms[1], low, &high_factors);
            terms[0] = m.dot_squares(terms[0], low, &low_factors);
            let high = m.neon().load_bytes(&lines[2 + half % 2]);
            terms[2] = m.dot_squares(terms[2], high, &high_factors);
            terms[1] = m.dot_squares(terms[1], high, &low_factors)
        });
    }

    #[inline(always)]
    fn by_query(&self, dots: [Words; 2]) -> [Words; 2] {
        let squares: [[u8; 16]; 8] = cast(dots);
        let mut queries = [[[0; 16]; 4]; 2];
        for (run, &[first, second]) in squares.as_chunks().0.iter().enumerate() {
            [queries[0][run], queries[1][run]] = self.0.zip_halves(first, second);
        }
        cast(queries)
    }
}
