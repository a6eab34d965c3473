//! Tiled attention of some queries to one KV head, with a running softmax.
//!
//! Each query takes its pages in order, one softmax step to a page, and entries outside its span add exact zeros. So
//! its result doesn't depend on the queries beside it.

use std::ops::Range;

use tensor_ir::{DType, PAGE_TOKENS, op};

use super::cache::{BLOCK, Layout};
use crate::memory::Scratch;
use crate::simd::{LANES, Simd, at, at_mut, kernel, math, prefetch, tiles};

/// The most queries in a task.
pub(crate) const TASK_QUERIES: usize = 48;

/// One number for each of a page's tokens, or for each of 32 dimensions.
type Wide<S> = [<S as Simd>::F; 2];
type PageScores = [f32; PAGE_TOKENS];
const _: () = assert!(PAGE_TOKENS == 2 * LANES && BLOCK == PAGE_TOKENS);

/// One head of one token.
pub(crate) struct Query<'a> {
    pub(crate) values: &'a [f32],
    pub(crate) span: Range<usize>,
    pub(crate) sink: Option<f32>,
    pub(crate) result: &'a mut [f32],
}

#[derive(Clone, Copy)]
pub(crate) struct Pool<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) layout: Layout,
}

/// Queries of one sequence. Their spans, and the pages in them, have been checked.
pub(crate) struct AttentionTask<'a> {
    pub(crate) op: op::Attention,
    pub(crate) queries: &'a mut dyn Iterator<Item = Query<'a>>,
    pub(crate) pages: &'a [u32],
    pub(crate) kv_head: usize,
    pub(crate) keys: Pool<'a>,
    pub(crate) values: Pool<'a>,
}

pub(crate) fn scratch_bytes(key_dim: usize, value_dim: usize) -> usize {
    TASK_QUERIES * (key_dim + value_dim.next_multiple_of(BLOCK) + 64) * size_of::<f32>()
}

/// A query's softmax so far.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Running {
    /// The sum of `e^(score − highest)`, lane by lane.
    total: [f32; LANES],
    highest: f32,
    start: u32,
    end: u32,
}

/// One page of one head, and the next that will be read.
#[derive(Clone, Copy)]
struct Head<'a> {
    bytes: &'a [u8],
    layout: Layout,
    next: *const u8,
}

pub(crate) fn run<S: Simd>(s: S, task: AttentionTask<'_>, mut scratch: Scratch<'_>) {
    let (key_dim, width) = (task.keys.layout.head_dim, task.values.layout.head_dim.next_multiple_of(BLOCK));
    let scaled: &mut [f32] = scratch.take_slice(TASK_QUERIES * key_dim);
    let sums: &mut [f32] = scratch.take_slice(TASK_QUERIES * width);
    let running: &mut [Running; TASK_QUERIES] = scratch.take();
    let mut results: [&mut [f32]; TASK_QUERIES] = std::array::from_fn(|_| Default::default());

    let (mut count, mut first, mut end) = (0, usize::MAX, 0);
    for query in task.queries {
        scaled[count * key_dim..]
            .iter_mut()
            .zip(query.values)
            .for_each(|(scaled, value)| *scaled = value * task.op.scale);
        let mut total = [0.0; LANES];
        total[0] = query.sink.map_or(0.0, |_| 1.0);
        let highest = query.sink.map_or(f32::MIN, |sink| sink.max(f32::MIN));
        running[count] = Running { total, highest, start: query.span.start as u32, end: query.span.end as u32 };
        results[count] = query.result;
        (count, first, end) = (count + 1, first.min(query.span.start), end.max(query.span.end));
    }
    sums[..count * width].fill(0.0);

    let start_of = |pool: Pool<'_>, page: usize| pool.layout.head_start(task.pages[page] as usize, task.kv_head);
    let last = (end - 1) / PAGE_TOKENS;
    for page in first / PAGE_TOKENS..=last {
        let entry = page * PAGE_TOKENS;
        tiles!(row, ROWS in count, S::TILE_QUERIES => {
            let running = at_mut::<_, ROWS>(running, row);
            if running.iter().any(|query| (query.start as usize) < entry + PAGE_TOKENS && entry < query.end as usize) {
                let (keys, values) = (&task.keys.bytes[start_of(task.keys, page)..], &task.values.bytes[start_of(task.values, page)..]);
                let next = task.keys.bytes.as_ptr().wrapping_add(start_of(task.keys, last.min(page + 1)));
                let keys = Head { bytes: keys, layout: task.keys.layout, next: values.as_ptr() };
                let values = Head { bytes: values, layout: task.values.layout, next };
                let (queries, sums) = (&scaled[row * key_dim..], &mut sums[row * width..][..ROWS * width]);
                let mut scores = [[0.0; PAGE_TOKENS]; ROWS];
                kernel!(s, score(s, queries, keys, &mut scores));
                soften(s, task.op.softcap, entry, &mut scores, running, sums);
                kernel!(s, add_values(s, &scores, values, sums));
            }
        });
    }

    for ((result, sums), running) in results.into_iter().zip(sums.chunks_exact(width)).zip(&running[..count]) {
        let factor = 1.0 / running.total.iter().sum::<f32>();
        result.iter_mut().zip(sums).for_each(|(result, sum)| *result = sum * factor);
    }
}

#[inline(always)]
fn load_f16<S: Simd>(s: S, bytes: &[u8; 2 * BLOCK]) -> Wide<S> {
    [s.load_f16(at(bytes, 0)), s.load_f16(at(bytes, 2 * LANES))]
}

#[inline(always)]
fn load_i8<S: Simd>(s: S, bytes: &[u8; BLOCK], scales: Wide<S>) -> Wide<S> {
    [s.mul(s.to_float(s.load_i8(at(bytes, 0))), scales[0]), s.mul(s.to_float(s.load_i8(at(bytes, LANES))), scales[1])]
}

#[inline(always)]
fn load<S: Simd>(s: S, values: &[f32; BLOCK]) -> Wide<S> {
    [s.load(at(values, 0)), s.load(at(values, LANES))]
}

#[inline(always)]
fn to_array<S: Simd>(s: S, wide: Wide<S>) -> [f32; BLOCK] {
    bytemuck::cast([s.to_array(wide[0]), s.to_array(wide[1])])
}

/// `sums += factor·wide`.
#[inline(always)]
fn add_times<S: Simd>(s: S, sums: &mut Wide<S>, factor: f32, wide: Wide<S>) {
    *sums = [s.mul_add(s.splat(factor), wide[0], sums[0]), s.mul_add(s.splat(factor), wide[1], sums[1])];
}

#[inline(always)]
fn score<S: Simd, const ROWS: usize>(s: S, queries: &[f32], keys: Head<'_>, scores: &mut [PageScores; ROWS]) {
    let dims = keys.layout.head_dim;
    let mut rows = [&queries[..dims]; ROWS];
    for (index, row) in rows.iter_mut().enumerate() {
        *row = &queries[index * dims..][..dims];
    }
    let mut sums = [[s.splat(0.0); 2]; ROWS];
    if keys.layout.dtype == DType::F16 {
        let lines = &keys.bytes.as_chunks().0[..dims];
        for dim in 0..dims {
            prefetch(keys.next.wrapping_add(2 * BLOCK * dim));
            let keys = load_f16(s, &lines[dim]);
            for (sums, query) in sums.iter_mut().zip(rows) {
                add_times(s, sums, query[dim], keys);
            }
        }
    } else {
        for block in 0..dims / BLOCK {
            let scales = load_f16(s, at(keys.bytes, keys.layout.scales_start(block)));
            for dim in block * BLOCK..(block + 1) * BLOCK {
                prefetch(keys.next.wrapping_add(BLOCK * dim));
                let keys = load_i8(s, at(keys.bytes, BLOCK * dim), scales);
                for (sums, query) in sums.iter_mut().zip(rows) {
                    add_times(s, sums, query[dim], keys);
                }
            }
        }
    }
    for (scores, sums) in scores.iter_mut().zip(sums) {
        *scores = to_array(s, sums);
    }
}

/// Turns a page's scores into weights, and rescales what each query has summed if its highest score rises.
fn soften<S: Simd>(
    s: S,
    softcap: f32,
    entry: usize,
    scores: &mut [PageScores],
    running: &mut [Running],
    sums: &mut [f32],
) {
    let width = sums.len() / running.len();
    kernel!(s, {
        for ((scores, running), sums) in scores.iter_mut().zip(running).zip(sums.chunks_exact_mut(width)) {
            if softcap != 0.0 {
                for scores in scores.as_chunks_mut().0 {
                    let capped = math::tanh(s, s.mul(s.load(scores), s.splat(1.0 / softcap)));
                    *scores = s.to_array(s.mul(capped, s.splat(softcap)));
                }
            }
            let [start, end] =
                [running.start, running.end].map(|edge| (edge as usize).saturating_sub(entry).min(PAGE_TOKENS));
            if end - start < PAGE_TOKENS {
                scores[..start].fill(f32::NEG_INFINITY);
                scores[end..].fill(f32::NEG_INFINITY);
            }
            let [low, high] = load(s, scores);
            let (highest, mut total) = (s.greatest(s.max(low, high)), s.load(&running.total));
            if highest > running.highest {
                let shrink = math::exp(s, s.splat(running.highest - highest));
                for sums in sums.as_chunks_mut().0 {
                    *sums = s.to_array(s.mul(s.load(sums), shrink));
                }
                (running.highest, total) = (highest, s.mul(total, shrink));
            }
            let highest = s.splat(running.highest);
            let weights = [math::exp(s, s.sub(low, highest)), math::exp(s, s.sub(high, highest))];
            running.total = s.to_array(s.add(total, s.add(weights[0], weights[1])));
            *scores = to_array(s, weights);
        }
    });
}

/// A head that 32 doesn't divide is read past its end, into lanes that the result leaves out.
#[inline(always)]
fn add_values<S: Simd, const ROWS: usize>(s: S, weights: &[PageScores; ROWS], values: Head<'_>, all_sums: &mut [f32]) {
    let (dims, width) = (values.layout.head_dim, all_sums.len() / ROWS);
    for block in 0..width / BLOCK {
        let mut sums = [[s.splat(0.0); 2]; ROWS];
        for (row, sums) in sums.iter_mut().enumerate() {
            *sums = load(s, at(all_sums, row * width + block * BLOCK));
        }
        if values.layout.dtype == DType::F16 {
            for token in 0..PAGE_TOKENS {
                prefetch(values.next.wrapping_add(2 * BLOCK * (block * PAGE_TOKENS + token)));
                let values = load_f16(s, at(values.bytes, 2 * (token * dims + block * BLOCK)));
                for (sums, weights) in sums.iter_mut().zip(weights) {
                    add_times(s, sums, weights[token], values);
                }
            }
        } else {
            let scales = to_array(s, load_f16(s, at(values.bytes, values.layout.scales_start(block))));
            for (token, &scale) in scales.iter().enumerate() {
                prefetch(values.next.wrapping_add(BLOCK * (block * PAGE_TOKENS + token)));
                let values = load_i8(s, at(values.bytes, token * dims + block * BLOCK), [s.splat(scale); 2]);
                for (sums, weights) in sums.iter_mut().zip(weights) {
                    add_times(s, sums, weights[token], values);
                }
            }
        }
        for (row, sums) in sums.into_iter().enumerate() {
            *at_mut(all_sums, row * width + block * BLOCK) = to_array(s, sums);
        }
    }
}
