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
type Line = [[f32; LANES]; 2];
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
    let (key_dim, blocks) = (task.keys.layout.head_dim, task.values.layout.head_dim.div_ceil(BLOCK));
    let scaled: &mut [f32] = scratch.take_slice(TASK_QUERIES * key_dim);
    // The weighted values, block by block and within that query by query.
    let sums: &mut [Line] = scratch.take_slice(blocks * TASK_QUERIES);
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
        let highest = query.sink.map_or(f32::MIN, |sink| sink.clamp(f32::MIN, f32::MAX));
        running[count] = Running { total, highest, start: query.span.start as u32, end: query.span.end as u32 };
        results[count] = query.result;
        (count, first, end) = (count + 1, first.min(query.span.start), end.max(query.span.end));
    }
    sums.chunks_exact_mut(TASK_QUERIES).for_each(|sums| sums[..count].fill(Line::default()));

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
                let mut scores = [Line::default(); ROWS];
                score(s, &scaled[row * key_dim..], keys, &mut scores);
                soften(s, task.op.softcap, entry, &mut scores, running, &mut sums[row..]);
                add_values(s, &scores, values, &mut sums[row..]);
            }
        });
    }

    for (row, (result, running)) in results.into_iter().zip(&running[..count]).enumerate() {
        let factor = 1.0 / running.total.iter().sum::<f32>();
        for (result, sums) in result.chunks_mut(BLOCK).zip(sums[row..].iter().step_by(TASK_QUERIES)) {
            result.iter_mut().zip(sums.as_flattened()).for_each(|(result, sum)| *result = sum * factor);
        }
    }
}

/// Adds `Σ factors[row][line]·lines[line]` to each row's 32 sums. `lines(line, part)` gives half a line.
#[inline(always)]
fn add_products<S: Simd, const ROWS: usize>(
    s: S,
    sums: &mut [Line; ROWS],
    factors: [&[f32]; ROWS],
    count: usize,
    lines: impl Fn(usize, usize) -> S::F,
) {
    // A few rows take whole lines, to have enough sums in flight. More rows would run out of registers.
    let parts = if ROWS <= S::WIDE_QUERIES { 2 } else { 1 };
    for pass in 0..2 / parts {
        let mut tile = [[s.splat(0.0); 2]; ROWS];
        for (tile, sums) in tile.iter_mut().zip(&*sums) {
            for part in 0..parts {
                tile[part] = s.load(&sums[pass + part]);
            }
        }
        for line in 0..count {
            for part in 0..parts {
                let values = lines(line, pass + part);
                for (tile, factors) in tile.iter_mut().zip(factors) {
                    tile[part] = s.mul_add(s.splat(factors[line]), values, tile[part]);
                }
            }
        }
        for (tile, sums) in tile.iter().zip(&mut *sums) {
            for part in 0..parts {
                sums[pass + part] = s.to_array(tile[part]);
            }
        }
    }
}

/// The first `count` items of each row.
#[inline(always)]
fn rows<const ROWS: usize>(items: &[f32], stride: usize, count: usize) -> [&[f32]; ROWS] {
    let mut rows = [&items[..count]; ROWS];
    for (index, row) in rows.iter_mut().enumerate() {
        *row = &items[index * stride..][..count];
    }
    rows
}

/// `count` lines of F16, with `next` prefetched line for line.
#[inline(always)]
fn f16_lines<S: Simd>(s: S, bytes: &[u8], count: usize, next: *const u8) -> impl Fn(usize, usize) -> S::F {
    let lines = &bytes.as_chunks::<{ 2 * BLOCK }>().0[..count];
    #[inline(always)]
    move |line, part| {
        if part == 0 {
            prefetch(next.wrapping_add(2 * BLOCK * line));
        }
        s.load_f16(at(&lines[line], 2 * LANES * part))
    }
}

/// 32 lines of signed bytes, likewise, times `scale(line, part)`.
#[inline(always)]
fn i8_lines<S: Simd>(
    s: S,
    bytes: &[u8],
    next: *const u8,
    scale: impl Fn(usize, usize) -> S::F,
) -> impl Fn(usize, usize) -> S::F {
    let lines = &bytes.as_chunks::<BLOCK>().0[..BLOCK];
    #[inline(always)]
    move |line, part| {
        if part == 0 {
            prefetch(next.wrapping_add(BLOCK * line));
        }
        s.mul(s.to_float(s.load_i8(at(&lines[line], LANES * part))), scale(line, part))
    }
}

/// The scales of a block of a Q8_0 head, token by token.
#[inline(always)]
fn scales<S: Simd>(s: S, head: Head<'_>, block: usize) -> Line {
    let start = head.layout.scales_start(block);
    [s.to_array(s.load_f16(at(head.bytes, start))), s.to_array(s.load_f16(at(head.bytes, start + 2 * LANES)))]
}

fn score<S: Simd, const ROWS: usize>(s: S, queries: &[f32], keys: Head<'_>, scores: &mut [Line; ROWS]) {
    let dims = keys.layout.head_dim;
    if keys.layout.dtype == DType::F16 {
        return kernel!(
            s,
            add_products(s, scores, rows(queries, dims, dims), dims, f16_lines(s, keys.bytes, dims, keys.next))
        );
    }
    kernel!(s, {
        for block in 0..dims / BLOCK {
            let (scales, start) = (scales(s, keys, block), block * BLOCK * PAGE_TOKENS);
            let lines = i8_lines(
                s,
                &keys.bytes[start..],
                keys.next.wrapping_add(start),
                #[inline(always)]
                |_, part| s.load(&scales[part]),
            );
            add_products(s, scores, rows(&queries[block * BLOCK..], dims, BLOCK), BLOCK, lines);
        }
    });
}

/// Turns a page's scores into weights, and rescales what each query has summed if its highest score rises.
fn soften<S: Simd>(s: S, softcap: f32, entry: usize, scores: &mut [Line], running: &mut [Running], sums: &mut [Line]) {
    kernel!(s, {
        for (row, (scores, running)) in scores.iter_mut().zip(running).enumerate() {
            if softcap != 0.0 {
                for scores in &mut *scores {
                    let capped = math::tanh(s, s.mul(s.load(scores), s.splat(1.0 / softcap)));
                    *scores = s.to_array(s.mul(capped, s.splat(softcap)));
                }
            }
            let [start, end] =
                [running.start, running.end].map(|edge| (edge as usize).saturating_sub(entry).min(PAGE_TOKENS));
            if end - start < PAGE_TOKENS {
                scores.as_flattened_mut()[..start].fill(f32::NEG_INFINITY);
                scores.as_flattened_mut()[end..].fill(f32::NEG_INFINITY);
            }
            let highest = s.greatest(s.max(s.load(&scores[0]), s.load(&scores[1])));
            let mut total = s.load(&running.total);
            if highest > running.highest {
                let shrink = math::exp(s, s.splat(running.highest - highest));
                for sums in sums[row..].iter_mut().step_by(TASK_QUERIES).flatten() {
                    *sums = s.to_array(s.mul(s.load(sums), shrink));
                }
                (running.highest, total) = (highest, s.mul(total, shrink));
            }
            for scores in scores {
                let weights = math::exp(s, s.sub(s.load(scores), s.splat(running.highest)));
                (*scores, total) = (s.to_array(weights), s.add(total, weights));
            }
            running.total = s.to_array(total);
        }
    });
}

fn add_values<S: Simd, const ROWS: usize>(s: S, weights: &[Line; ROWS], values: Head<'_>, sums: &mut [Line]) {
    let dims = values.layout.head_dim;
    kernel!(s, {
        let weights = rows::<ROWS>(weights.as_flattened().as_flattened(), PAGE_TOKENS, PAGE_TOKENS);
        for block in 0..dims.div_ceil(BLOCK) {
            let (sums, start) = (at_mut(sums, block * TASK_QUERIES), values.layout.block_start(block));
            let (mut bytes, next) = (&values.bytes[start..], values.next.wrapping_add(start));
            if values.layout.dtype == DType::F16 {
                let padded;
                if dims < (block + 1) * BLOCK {
                    padded = pad_lines(bytes, 2 * (dims % BLOCK));
                    bytes = padded.as_flattened();
                }
                add_products(s, sums, weights, PAGE_TOKENS, f16_lines(s, bytes, PAGE_TOKENS, next));
            } else {
                let scales = scales(s, values, block);
                let lines = i8_lines(
                    s,
                    bytes,
                    next,
                    #[inline(always)]
                    |token, _| s.splat(scales.as_flattened()[token]),
                );
                add_products(s, sums, weights, PAGE_TOKENS, lines);
            }
        }
    });
}

/// Widens the last block of a head that 32 doesn't divide.
fn pad_lines(bytes: &[u8], line_bytes: usize) -> [[u8; 2 * BLOCK]; PAGE_TOKENS] {
    let mut padded = [[0; 2 * BLOCK]; PAGE_TOKENS];
    padded
        .iter_mut()
        .zip(bytes.chunks_exact(line_bytes))
        .for_each(|(padded, line)| padded[..line_bytes].copy_from_slice(line));
    padded
}
