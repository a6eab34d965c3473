//! Attention of some queries to one KV head, in 16-bit integers, with a running softmax.
//!
//! A query is rounded once. Then, page by page, its scores are exact sums of products with the [cache](super::cache)'s
//! keys. The softmax turns them into whole weights, whose products with the values are exact too.
//! Floats come in only between pages. A Q4_0 pool has [products of its own](nibbles), in bytes.
//!
//! Each query takes its pages in order, and entries outside its span add exact zeros. So its result doesn't depend on
//! the queries beside it.

#[cfg(target_arch = "aarch64")]
mod arm;
mod latent;
mod nibbles;
mod products;
mod softmax;

use std::f32::consts::LOG2_E;
use std::ops::Range;

use tensor_ir::{PAGE_TOKENS, op};

pub(crate) use self::latent::Latent;
use self::nibbles::{Factors, QueryBlock};
use self::products::NextPage;
use self::softmax::{Running, Scales};
use super::cache::{Head, Layout, Line};
use crate::memory::{LINE, Scratch};
use crate::simd::{LANES, Simd, kernel, tiles};

/// The most queries in a task.
pub(crate) const TASK_QUERIES: usize = 96;
/// The length of a rounded query. With a key's, it keeps their product within 31 bits. The room below 2¹⁵ lets Arm
/// split a number into signed bytes.
const QUERY_LENGTH: f32 = 32600.0;

/// Two 16-bit numbers.
type Pair = [u8; 4];

/// One head of one token.
pub(crate) struct Query<'a> {
    pub(crate) values: &'a [f32],
    /// In latent attention, what meets the cache's values. Otherwise it is empty.
    pub(crate) for_values: &'a [f32],
    pub(crate) span: Range<usize>,
    /// In sparse attention, the part of the span that it attends to.
    pub(crate) blocks: Option<Blocks<'a>>,
    pub(crate) sink: Option<f32>,
    pub(crate) result: &'a mut [f32],
}

/// Blocks of entries. A query attends to these, and to what follows the last whole block of its span.
#[derive(Clone, Copy)]
pub(crate) struct Blocks<'a> {
    pub(crate) size: usize,
    /// In ascending order.
    pub(crate) chosen: &'a [u32],
}

#[derive(Clone, Copy)]
pub(crate) struct Pool<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) layout: Layout,
}

/// Tiered attention takes the same queries through two pools. Between the passes it keeps each query's joint score.
pub(crate) enum Pass<'a> {
    Only,
    First(&'a mut [f32]),
    /// The results so far take part as a sink with that score. Spans may be empty.
    Second(&'a [f32]),
}

/// Queries of one sequence. Their spans, and the pages in them, have been checked.
pub(crate) struct AttentionTask<'a, 'p> {
    pub(crate) op: op::Attention,
    pub(crate) is_latent: bool,
    pub(crate) pass: Pass<'p>,
    pub(crate) queries: &'a mut dyn Iterator<Item = Query<'a>>,
    pub(crate) pages: &'a [u32],
    pub(crate) kv_head: usize,
    pub(crate) keys: Pool<'a>,
    pub(crate) values: Pool<'a>,
}

/// A task's working memory. Each field has a part for each query.
struct Work<'a> {
    /// The rounded queries, each padded to `query_pairs`.
    queries: &'a mut [Pair],
    query_pairs: usize,
    /// For Q4_0 keys, the rounded queries instead.
    byte_queries: &'a mut [QueryBlock],
    /// For Q4_0 values, room for the rounded weights of one tile of queries.
    byte_weights: &'a mut [Factors],
    running: &'a mut [Running],
    /// One page's scores.
    scores: &'a mut [[Line; 2]],
    /// The weighted values, in `panels` parts.
    sums: &'a mut [[f32; LANES]],
    panels: usize,
    /// Room for a page's keys or values, which all queries share.
    #[cfg(target_arch = "aarch64")]
    split_page: &'a mut [Line],
}

impl<'a> Work<'a> {
    fn new(keys: Layout, values: Layout, scratch: &mut Scratch<'a>) -> Self {
        let query_pairs = keys.head_dim.next_multiple_of(LANES) / 2;
        let panels = sum_panels(values);
        Self {
            queries: scratch.take_slice(TASK_QUERIES * query_pairs),
            query_pairs,
            byte_queries: scratch.take_slice(TASK_QUERIES * keys.nibble_blocks()),
            byte_weights: scratch.take_slice(nibbles::TILE_QUERIES * values.nibble_blocks()),
            running: scratch.take_slice(TASK_QUERIES),
            scores: scratch.take_slice(TASK_QUERIES),
            sums: scratch.take_slice(TASK_QUERIES * panels),
            panels,
            #[cfg(target_arch = "aarch64")]
            split_page: scratch.take_slice(keys.lines().max(values.lines())),
        }
    }
}

/// The panels of one query's sums.
fn sum_panels(values: Layout) -> usize {
    match values.nibble_blocks() {
        0 => values.head_dim.div_ceil(LANES),
        blocks => nibbles::BLOCK_PANELS * blocks,
    }
}

pub(crate) fn scratch_bytes(keys: Layout, values: Layout) -> usize {
    let vectors = keys.head_dim.div_ceil(LANES) + sum_panels(values);
    let for_query = vectors * LINE + size_of::<Running>() + size_of::<[Line; 2]>();
    let factors = TASK_QUERIES * keys.nibble_blocks() + nibbles::TILE_QUERIES * values.nibble_blocks();
    TASK_QUERIES * for_query + factors * size_of::<QueryBlock>() + (2 * (keys.lines() + values.lines()) + 3) * LINE
}

pub(crate) fn run<S: Simd>(s: S, task: AttentionTask<'_, '_>, mut scratch: Scratch<'_>) {
    let AttentionTask { op, is_latent, mut pass, queries, pages, kv_head, keys, mut values } = task;
    if is_latent {
        values.layout = values.layout.widened();
    }
    let mut work = Work::new(keys.layout, values.layout, &mut scratch);
    let key_buffer: &mut [Line] = scratch.take_slice(keys.layout.lines());
    let value_buffer: &mut [Line] = scratch.take_slice(values.layout.lines());
    let mut latent = is_latent.then(|| Latent::new(values.layout, &mut scratch));
    let mut blocks = [None; TASK_QUERIES];
    let mut results: [&mut [f32]; TASK_QUERIES] = std::array::from_fn(|_| Default::default());

    let mut count = 0;
    let mut first_entry = usize::MAX;
    let mut last_entry = 0;
    for query in queries {
        let step = match keys.layout.nibble_blocks() {
            0 => round_query(s, query.values, &mut work.queries[count * work.query_pairs..]),
            blocks => nibbles::round_query(s, query.values, &mut work.byte_queries[count * blocks..]),
        };
        let sink = match pass {
            Pass::Second(joint_scores) => Some(joint_scores[count]),
            Pass::Only | Pass::First(_) => query.sink.map(|sink| sink * LOG2_E),
        };
        work.running[count] = Running::new(step * op.scale * LOG2_E, &query, sink);
        if let Some(latent) = &mut latent {
            latent.set_query(s, count, query.for_values, op.scale * LOG2_E);
        }
        blocks[count] = query.blocks;
        first_entry = first_entry.min(query.span.start);
        last_entry = last_entry.max(query.span.end.saturating_sub(1));
        results[count] = query.result;
        count += 1;
    }
    work.sums[..count * work.panels].fill([0.0; LANES]);
    #[cfg(target_arch = "aarch64")]
    if let Some(s) = s.dotprod() {
        arm::split_queries(s, &mut work.queries[..count * work.query_pairs]);
    }

    let layouts = [keys.layout, values.layout];
    let [key_steps, value_steps] = layouts.map(|side| NextPage::step_bytes(side, layouts));
    let last = last_entry / PAGE_TOKENS;
    for index in first_entry / PAGE_TOKENS..=last {
        for (running, blocks) in work.running[..count].iter_mut().zip(&mut blocks) {
            running.turn_to(index, blocks);
        }
        // The queries outside these don't attend to this page.
        let sees_page = |query: &Running| query.visible != 0;
        let Some(first) = work.running[..count].iter().position(sees_page) else { continue };
        let rows = first..work.running[..count].iter().rposition(sees_page).map_or(count, |last| last + 1);

        // A page that no query attends to hasn't been checked.
        let next = pages[last.min(index + 1)].min(keys.layout.pages.min(values.layout.pages) as u32 - 1);
        let next_heads = [keys.head(next, kv_head), values.head(next, kv_head)];
        let key_head = Head::read(s, keys.layout, keys.head(pages[index], kv_head), key_buffer);
        let value_head = Head::read(s, values.layout, values.head(pages[index], kv_head), value_buffer);
        if let (Head::Nibbles(keys), Head::Nibbles(values)) = (&key_head, &value_head) {
            let ahead = [NextPage::new(next_heads, 0, key_steps), NextPage::new(next_heads, 1, value_steps)];
            nibbles::attend(s, [keys, values], &ahead, op.softcap * LOG2_E, rows, &mut work);
            continue;
        }
        let scales = Scales::new(s, &key_head, &value_head);

        let addends = match (&mut latent, &value_head) {
            (Some(latent), Head::Numbers(page)) => {
                latent.score(s, page, NextPage::new(next_heads, 0, value_steps), rows.clone())
            }
            _ => &[],
        };
        score(s, &key_head, NextPage::new(next_heads, 0, key_steps), rows.clone(), &mut work);
        softmax::weigh(s, op.softcap * LOG2_E, addends, &scales, rows.clone(), &mut work);
        add_values(s, &value_head, NextPage::new(next_heads, 1, value_steps), rows, &mut work);
    }

    for (row, result) in results.into_iter().take(count).enumerate() {
        let sums = &mut work.sums[row * work.panels..][..work.panels];
        if values.layout.nibble_blocks() > 0 {
            nibbles::finish(sums);
        }
        write_result(&mut pass, row, &work.running[row], sums.as_flattened(), result);
    }
}

fn write_result(pass: &mut Pass<'_>, row: usize, running: &Running, sums: &[f32], result: &mut [f32]) {
    let factor = 1.0 / running.total();
    if let Pass::Second(joint_scores) = pass {
        let first_share = running.share_of(joint_scores[row]);
        for (result, sum) in result.iter_mut().zip(sums) {
            *result = *result * first_share + sum * factor;
        }
        return;
    }
    if let Pass::First(joint_scores) = pass {
        joint_scores[row] = running.joint_score();
    }
    for (result, sum) in result.iter_mut().zip(sums) {
        *result = sum * factor;
    }
}

/// Sets some queries' scores for a page.
#[inline(always)]
fn score<S: Simd>(s: S, keys: &Head<'_>, ahead: NextPage, rows: Range<usize>, work: &mut Work<'_>) {
    let page = match keys {
        Head::Nibbles(blocks) => return nibbles::score(s, blocks, ahead, rows, work),
        Head::Numbers(page) => page,
    };
    #[cfg(target_arch = "aarch64")]
    if let Some(s) = s.dotprod() {
        return arm::score(s, page, ahead, rows, work);
    }
    tiles!(row, ROWS in rows.len(), S::TILE_QUERIES => {
        products::score::<S, ROWS>(s, page, ahead, rows.start + row, work)
    });
}

/// Adds a page's values to some queries' sums.
#[inline(always)]
fn add_values<S: Simd>(s: S, values: &Head<'_>, ahead: NextPage, rows: Range<usize>, work: &mut Work<'_>) {
    let page = match values {
        Head::Nibbles(blocks) => return nibbles::add_values(s, blocks, ahead, rows, work),
        Head::Numbers(page) => page,
    };
    #[cfg(target_arch = "aarch64")]
    if let Some(s) = s.dotprod() {
        return arm::add_values(s, page, ahead, rows, work);
    }
    tiles!(row, ROWS in rows.len(), S::TILE_QUERIES => {
        products::add_values::<S, ROWS>(s, page, ahead, rows.start + row, work)
    });
}

impl<'a> Pool<'a> {
    #[inline(always)]
    fn head(&self, page: u32, head: usize) -> &'a [u8] {
        &self.bytes[self.layout.head_start(page as usize, head)..][..self.layout.head_bytes]
    }
}

/// Writes a query as whole numbers, and gives what they are to be multiplied by. That isn't finite for a broken query.
fn round_query<S: Simd>(s: S, values: &[f32], pairs: &mut [Pair]) -> f32 {
    kernel!(s, {
        let mut squares = s.splat(0.0);
        for values in values.chunks(LANES) {
            squares = s.mul_add(s.load_some(values), s.load_some(values), squares);
        }
        let length = s.sum(squares).sqrt();
        let factor = if length > 1e-15 { QUERY_LENGTH / length } else { 0.0 };
        write_rounded(s, values, factor, pairs);
        length / QUERY_LENGTH
    })
}

/// Writes `factor·values` as 16-bit numbers, with zeros up to a whole vector.
#[inline(always)]
fn write_rounded<S: Simd>(s: S, values: &[f32], factor: f32, pairs: &mut [Pair]) {
    let halves = pairs.as_flattened_mut().as_chunks_mut::<2>().0.as_chunks_mut::<LANES>().0;
    for (halves, values) in halves.iter_mut().zip(values.chunks(LANES)) {
        let rounded = s.round(s.mul(s.load_some(values), s.splat(factor)));
        let words: [[u8; 4]; LANES] = bytemuck::cast(s.to_bytes(rounded));
        *halves = words.map(|[low, high, ..]| [low, high]);
    }
}
