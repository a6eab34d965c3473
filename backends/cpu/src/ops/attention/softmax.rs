//! The running softmax, in powers of two.
//!
//! An entry's *level* is its score plus its value's exponent, so `2^level` is what its value's whole numbers count for.
//! A page's weights are scaled to be as large as the integer sums allow. That keeps a faint page as precise as any other.

use std::f32::consts::LOG2_E;
use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast};
use tensor_ir::PAGE_TOKENS;

use super::{Query, TASK_QUERIES, Work};
use crate::ops::cache::{LARGEST_NUMBER, Page};
use crate::simd::{LANES, Simd, kernel, math};

/// Leaves room within 16 bits for splitting a weight into two signed bytes.
pub(super) const LARGEST_WEIGHT: f32 = 32000.0;
/// What a page's weights may add up to, before they are rounded.
const LARGEST_SUM: f32 = 67000.0;
const _: () = assert!((LARGEST_SUM + PAGE_TOKENS as f32) * (LARGEST_NUMBER + 4.0) < i32::MAX as f32);

/// One number for each of a page's tokens.
type PerToken = [[f32; LANES]; 2];

/// A query's softmax so far.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Running {
    /// The sum of `2^(score − highest)`, lane by lane.
    total: [f32; LANES],
    /// The highest level.
    highest: f32,
    /// What makes a score of a product of whole numbers, beside the key's scale.
    score_factor: f32,
    /// What the last page's weighted values count for.
    pub(super) page_factor: f32,
    start: u32,
    end: u32,
    /// Keeps each `total` within a cache line.
    padding: [u32; 11],
}

impl Running {
    pub(super) fn new(score_factor: f32, query: &Query<'_>) -> Self {
        let mut running = Self { highest: f32::MIN, score_factor, ..Self::zeroed() };
        running.start = query.span.start as u32;
        running.end = query.span.end as u32;
        if let Some(sink) = query.sink {
            running.total[0] = 1.0;
            running.highest = (sink * LOG2_E).clamp(f32::MIN, f32::MAX);
        }
        running
    }

    /// The places that the query attends to in the `page`th page of its list.
    #[inline(always)]
    pub(super) fn places(&self, page: usize) -> Range<usize> {
        let place = |entry: u32| (entry as usize).saturating_sub(page * PAGE_TOKENS).min(PAGE_TOKENS);
        place(self.start)..place(self.end)
    }

    pub(super) fn total(&self) -> f32 {
        self.total.iter().sum()
    }
}

/// What a page's exponents come to.
pub(super) struct Scales {
    of_keys: PerToken,
    value_exponents: PerToken,
    /// Takes a value's exponent out of a weight again.
    inverse_of_values: PerToken,
}

impl Scales {
    pub(super) fn new<S: Simd>(s: S, keys: &Page<'_>, values: &Page<'_>) -> Self {
        kernel!(s, {
            let zeros = PerToken::default();
            let mut scales = Self { of_keys: zeros, value_exponents: zeros, inverse_of_values: zeros };
            for half in 0..2 {
                scales.of_keys[half] = s.to_array(keys.scales(s, half));
                scales.value_exponents[half] = s.to_array(s.to_float(values.exponents(s, half)));
                scales.inverse_of_values[half] = s.to_array(s.div(s.splat(1.0), values.scales(s, half)));
            }
            scales
        })
    }
}

/// Turns some queries' scores for the `page`th page into weights: pairs of 16-bit numbers, in the first of their lines.
///
/// Each phase goes through all queries, so that the processor can overlap their long chains of instructions.
pub(super) fn weigh<S: Simd>(
    s: S,
    softcap: f32,
    page: usize,
    scales: &Scales,
    rows: Range<usize>,
    work: &mut Work<'_>,
) {
    let scores = &mut work.scores[rows.clone()];
    let running = &mut work.running[rows.clone()];
    let sums = work.sums[rows.start * work.panels..].chunks_exact_mut(work.panels);
    kernel!(s, {
        let mut peaks = [0.0; TASK_QUERIES];
        for ((scores, running), peak) in scores.iter_mut().zip(&*running).zip(&mut peaks) {
            let mut levels = PerToken::default();
            for (half, levels) in levels.iter_mut().enumerate() {
                let factor = s.mul(s.load(&scales.of_keys[half]), s.splat(running.score_factor));
                let mut score = s.mul(s.to_float(s.load_bytes(&scores[half])), factor);
                if softcap != 0.0 {
                    score = s.mul(math::tanh(s, s.mul(score, s.splat(1.0 / softcap))), s.splat(softcap));
                }
                *levels = s.to_array(s.add(score, s.load(&scales.value_exponents[half])));
            }
            let places = running.places(page);
            if places.len() < PAGE_TOKENS {
                mask(s, &mut levels, places);
            }
            // A finite peak keeps the weights of a page that is all masked at zero.
            *peak = s.greatest(s.max(s.max(s.load(&levels[0]), s.load(&levels[1])), s.splat(f32::MIN)));
            *scores = cast(levels);
        }

        let mut factors = [0.0; TASK_QUERIES];
        for (((running, sums), &peak), factor) in running.iter_mut().zip(sums).zip(&peaks).zip(&mut factors) {
            if peak > running.highest {
                let shrink = math::exp2(s, s.splat(running.highest - peak));
                for sums in sums.iter_mut().chain([&mut running.total]) {
                    *sums = s.to_array(s.mul(s.load(sums), shrink));
                }
                running.highest = peak;
            }
            *factor = peak - running.highest;
        }
        for factors in factors.as_chunks_mut().0.iter_mut().take(rows.len().div_ceil(LANES)) {
            *factors = s.to_array(math::exp2(s, s.load(factors)));
        }

        let mut page_sums = [0.0; TASK_QUERIES];
        for (row, (scores, running)) in scores.iter_mut().zip(&mut *running).enumerate() {
            let levels: PerToken = cast(*scores);
            let low = math::exp2(s, s.sub(s.load(&levels[0]), s.splat(peaks[row])));
            let high = math::exp2(s, s.sub(s.load(&levels[1]), s.splat(peaks[row])));
            let total = s.mul(low, s.load(&scales.inverse_of_values[0]));
            let total = s.mul_add(high, s.load(&scales.inverse_of_values[1]), total);
            running.total = s.to_array(s.mul_add(total, s.splat(factors[row]), s.load(&running.total)));
            *scores = cast([s.to_array(low), s.to_array(high)]);
            page_sums[row] = s.sum(s.add(low, high));
        }

        for (row, (scores, running)) in scores.iter_mut().zip(running).enumerate() {
            let scale = LARGEST_WEIGHT.min(LARGEST_SUM / page_sums[row]);
            running.page_factor = factors[row] / scale;
            let weights: PerToken = cast(*scores);
            let low = s.round(s.mul(s.load(&weights[0]), s.splat(scale)));
            let high = s.round(s.mul(s.load(&weights[1]), s.splat(scale)));
            scores[0] = s.to_bytes(s.or(low, s.shl(high, 16)));
        }
    });
}

/// Sets the levels outside `places` to minus infinity, whatever they were.
#[inline(always)]
fn mask<S: Simd>(s: S, levels: &mut PerToken, places: Range<usize>) {
    const TOKENS: [f32; LANES] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
    for (half, levels) in levels.iter_mut().enumerate() {
        let tokens = s.add(s.load(&TOKENS), s.splat((half * LANES) as f32));
        let past_start = s.sub(tokens, s.splat(places.start as f32));
        let before_end = s.sub(s.splat(places.end as f32 - 1.0), tokens);
        let is_outside = s.sar(s.or(s.to_bits(past_start), s.to_bits(before_end)), 31);
        let bits = s.to_bits(s.load(levels));
        let change = s.xor(bits, s.splat_32(f32::NEG_INFINITY.to_bits()));
        *levels = s.to_array(s.with_bits(s.xor(bits, s.and(change, is_outside))));
    }
}
