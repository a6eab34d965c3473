//! The running softmax, in powers of two.
//!
//! An entry's *level* is its score plus its value's exponent, so `2^level` is what its value's whole numbers count for.
//! A page's weights are scaled to be as large as the integer sums allow. That keeps a faint page as precise as any other.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast};
use tensor_ir::PAGE_TOKENS;

use super::{Blocks, Query, TASK_QUERIES, Work};
use crate::ops::cache::{Head, LARGEST_NUMBER};
use crate::simd::{LANES, Simd, kernel, math};

/// Leaves room within 16 bits for splitting a weight into two signed bytes.
pub(super) const LARGEST_WEIGHT: f32 = 32000.0;
/// What a page's weights may add up to, before they are rounded.
const LARGEST_SUM: f32 = 67000.0;
const _: () = assert!((LARGEST_SUM + PAGE_TOKENS as f32) * (LARGEST_NUMBER + 4.0) < i32::MAX as f32);

/// One number for each of a page's tokens.
pub(super) type PerToken = [[f32; LANES]; 2];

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
    /// A bit for each place of the current page that the query attends to.
    pub(super) visible: u32,
    /// Keeps each `total` within a cache line.
    padding: [u32; 10],
}

impl Running {
    /// `sink` is a score in powers of two.
    pub(super) fn new(score_factor: f32, query: &Query<'_>, sink: Option<f32>) -> Self {
        let mut running = Self { highest: f32::MIN, score_factor, ..Self::zeroed() };
        running.start = query.span.start as u32;
        running.end = query.span.end as u32;
        if let Some(sink) = sink {
            running.total[0] = 1.0;
            running.highest = sink.clamp(f32::MIN, f32::MAX);
        }
        running
    }

    /// Goes on to the `page`th page of the query's list, and takes that page's blocks off the front of `blocks`.
    #[inline(always)]
    pub(super) fn turn_to(&mut self, page: usize, blocks: &mut Option<Blocks<'_>>) {
        let end = self.end as usize;
        let start = self.start as usize;
        let is_whole = start <= page * PAGE_TOKENS && (page + 1) * PAGE_TOKENS <= end;
        self.visible = if is_whole { u32::MAX } else { places(page, start..end) };
        let Some(Blocks { size, chosen }) = blocks else { return };
        let mut kept = places(page, end / *size * *size..end);
        while let [block, later @ ..] = *chosen
            && (*block as usize) * *size < (page + 1) * PAGE_TOKENS
        {
            let start = *block as usize * *size;
            kept |= places(page, start..start + *size);
            *chosen = later;
        }
        self.visible &= kept;
    }

    /// Sets the levels that it doesn't attend to to minus infinity, and gives the highest of the others.
    #[inline(always)]
    fn peak<S: Simd>(&self, s: S, levels: &mut PerToken) -> f32 {
        if self.visible != u32::MAX {
            mask(s, levels, self.visible);
        }
        // A finite peak keeps the weights of a page that is all masked at zero.
        s.greatest(s.max(s.max(s.load(&levels[0]), s.load(&levels[1])), s.splat(f32::MIN)))
    }

    /// Shrinks the total and the query's sums if a page's peak is the highest level so far.
    #[inline(always)]
    fn rise_to<S: Simd>(&mut self, s: S, peak: f32, sums: &mut [[f32; LANES]]) {
        if peak > self.highest {
            let shrink = math::exp2(s, s.splat(self.highest - peak));
            for sums in sums.iter_mut().chain([&mut self.total]) {
                *sums = s.to_array(s.mul(s.load(sums), shrink));
            }
            self.highest = peak;
        }
    }

    /// Gives the weights `2^(level − highest)`, and adds them to the total.
    #[inline(always)]
    fn float_weights<S: Simd>(&mut self, s: S, levels: PerToken) -> PerToken {
        let low = math::exp2(s, s.sub(s.load(&levels[0]), s.splat(self.highest)));
        let high = math::exp2(s, s.sub(s.load(&levels[1]), s.splat(self.highest)));
        self.total = s.to_array(s.add(s.add(low, high), s.load(&self.total)));
        [s.to_array(low), s.to_array(high)]
    }

    /// [`weigh`] for one query, where the keys and the values are both Q4_0 and so have no exponents.
    #[inline(always)]
    pub(super) fn weigh_nibbles<S: Simd>(
        &mut self,
        s: S,
        softcap: f32,
        mut scores: PerToken,
        sums: &mut [[f32; LANES]],
    ) -> PerToken {
        for scores in &mut scores {
            *scores = s.to_array(cap(s, s.mul(s.load(scores), s.splat(self.score_factor)), softcap));
        }
        let peak = self.peak(s, &mut scores);
        self.rise_to(s, peak, sums);
        self.float_weights(s, scores)
    }

    pub(super) fn total(&self) -> f32 {
        self.total.iter().sum()
    }

    /// The one score that would weigh as much as all so far.
    pub(super) fn joint_score(&self) -> f32 {
        self.highest + self.total().log2()
    }

    /// What an entry with this score weighs, as a share of the total.
    pub(super) fn share_of(&self, score: f32) -> f32 {
        (score - self.highest).exp2() / self.total()
    }
}

/// What a page's exponents come to.
pub(super) struct Scales {
    of_keys: PerToken,
    value_exponents: PerToken,
    /// Takes a value's exponent out of a weight again.
    inverse_of_values: PerToken,
    /// Whether the keys are Q4_0, whose scores come as floats with the keys' scales in them.
    takes_floats: bool,
    /// Whether the values are Q4_0, whose product rounds the weights itself.
    gives_floats: bool,
}

impl Scales {
    pub(super) fn new<S: Simd>(s: S, keys: &Head<'_>, values: &Head<'_>) -> Self {
        kernel!(s, {
            let mut scales = Self {
                of_keys: [[1.0; LANES]; 2],
                value_exponents: [[0.0; LANES]; 2],
                inverse_of_values: [[1.0; LANES]; 2],
                takes_floats: matches!(keys, Head::Nibbles(_)),
                gives_floats: matches!(values, Head::Nibbles(_)),
            };
            for half in 0..2 {
                if let Head::Numbers(keys) = keys {
                    scales.of_keys[half] = s.to_array(keys.scales(s, half));
                }
                if let Head::Numbers(values) = values {
                    scales.value_exponents[half] = s.to_array(s.to_float(values.exponents(s, half)));
                    scales.inverse_of_values[half] = s.to_array(s.div(s.splat(1.0), values.scales(s, half)));
                }
            }
            scales
        })
    }
}

/// Turns some queries' scores for a page into weights: pairs of 16-bit numbers, in the first of their lines, or for
/// Q4_0 values the floats `2^(score − highest)`. Unless `addends` is empty, it has more to add to each query's scores.
///
/// Each phase goes through all queries, so that the processor can overlap their long chains of instructions.
pub(super) fn weigh<S: Simd>(
    s: S,
    softcap: f32,
    addends: &[PerToken],
    scales: &Scales,
    rows: Range<usize>,
    work: &mut Work<'_>,
) {
    let scores = &mut work.scores[rows.clone()];
    let running = &mut work.running[rows.clone()];
    let sums = work.sums[rows.start * work.panels..].chunks_exact_mut(work.panels);
    kernel!(s, {
        let mut peaks = [0.0; TASK_QUERIES];
        for (row, ((scores, running), peak)) in scores.iter_mut().zip(&*running).zip(&mut peaks).enumerate() {
            let mut levels = PerToken::default();
            for (half, levels) in levels.iter_mut().enumerate() {
                let factor = s.mul(s.load(&scales.of_keys[half]), s.splat(running.score_factor));
                let words = s.load_bytes(&scores[half]);
                let product = if scales.takes_floats { s.with_bits(words) } else { s.to_float(words) };
                let mut score = s.mul(product, factor);
                if let Some(addends) = addends.get(row) {
                    score = s.add(score, s.load(&addends[half]));
                }
                *levels = s.to_array(s.add(cap(s, score, softcap), s.load(&scales.value_exponents[half])));
            }
            *peak = running.peak(s, &mut levels);
            *scores = cast(levels);
        }

        let mut factors = [0.0; TASK_QUERIES];
        for (((running, sums), &peak), factor) in running.iter_mut().zip(sums).zip(&peaks).zip(&mut factors) {
            running.rise_to(s, peak, sums);
            *factor = peak - running.highest;
        }
        if scales.gives_floats {
            for (scores, running) in scores.iter_mut().zip(running) {
                *scores = cast(running.float_weights(s, cast(*scores)));
            }
            return;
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

#[inline(always)]
fn cap<S: Simd>(s: S, scores: S::F, softcap: f32) -> S::F {
    if softcap == 0.0 {
        return scores;
    }
    s.mul(math::tanh(s, s.mul(scores, s.splat(1.0 / softcap))), s.splat(softcap))
}

/// A bit for each of the `page`th page's places that holds one of these entries.
#[inline(always)]
fn places(page: usize, entries: Range<usize>) -> u32 {
    let before = |entry: usize| ((1_u64 << entry.saturating_sub(page * PAGE_TOKENS).min(PAGE_TOKENS)) - 1) as u32;
    before(entries.end) & !before(entries.start)
}

/// Sets the levels of the places that aren't `visible` to minus infinity, whatever they were.
#[inline(always)]
fn mask<S: Simd>(s: S, levels: &mut PerToken, visible: u32) {
    let lane_bits: [[u8; 4]; LANES] = std::array::from_fn(|lane| (1_u32 << lane).to_le_bytes());
    for (half, levels) in levels.iter_mut().enumerate() {
        let own_bit = s.and(s.splat_32(visible >> (half * LANES)), s.load_bytes(&cast(lane_bits)));
        let is_hidden = s.sar(s.add_32(own_bit, s.splat_32(u32::MAX)), 31);
        let bits = s.to_bits(s.load(levels));
        let change = s.xor(bits, s.splat_32(f32::NEG_INFINITY.to_bits()));
        *levels = s.to_array(s.with_bits(s.xor(bits, s.and(change, is_hidden))));
    }
}
