//! Storing keys and values, and attending to them. A pool is `[pages, tokens, heads, width]`.

use tensor_ir::{Node, PAGE_TOKENS, Value, op};

use super::Lowering;
use crate::acl::{Call, Ints, KEEP_DTYPE, List, Scalar};
use crate::chip::Chip;
use crate::run::shape::{Group, Site};
use crate::run::tables::Table;
use crate::view::{Element, View};

/// The most scores that exist at once, where attention isn't fused.
const MOST_SCORES: usize = 1 << 24;
/// Scores are kept within this, so that one which overflowed is finite, and above a masked one.
const SCORE_LIMIT: f32 = 60_000.0;
const MASKED: f32 = -65_504.0;

/// The fused operators' `innerPrecise`: high precision, and that with the correction for a mask of one's own.
const PRECISE: i64 = 0;
const PRECISE_WITH_ANY_MASK: i64 = 2;
/// The `sparseMode` in which the mask alone decides.
const ALL_MASK: i64 = 1;

/// One group's part in a layer.
struct Work {
    op: op::Attention,
    /// `[sequences, queries, heads·width]`, like `out`.
    queries: View,
    /// `[pages, tokens, heads·width]`, of the keys and of the values.
    pools: [View; 2],
    /// `[sequences, pages]`.
    pages: View,
    /// `[sequences, queries, entries]`.
    mask: View,
    sinks: Option<View>,
    out: View,
}

impl Lowering<'_> {
    pub(super) fn store(&mut self, pool: Value, rows: Value, slots: Value) {
        let (pool, rows) = (self.pool(pool), self.get(rows, Element::F16));
        let (pool, cols) = (pool.reshaped(&[pool.dims[0] * PAGE_TOKENS, pool.dims[2]]), pool.dims[2]);
        if let Some(stretches) = self.shape.stretches(slots) {
            self.calls.extend(stretches.iter().map(|stretch| {
                Call::InplaceCopy(
                    pool.narrowed(0, stretch.slot, stretch.len),
                    rows.narrowed(0, stretch.first, stretch.len),
                )
            }));
        } else if self.model.target.chip == Chip::Ascend910B {
            let slots = self.native(slots);
            self.calls.push(Call::ScatterNdUpdate(pool, slots, rows));
        } else {
            let is_wide = i32::try_from(pool.len()).is_err();
            let element = if is_wide { Element::I64 } else { Element::I32 };
            let places = self.table(Table::Numbers { slots, cols, is_wide }, element, &rows.dims);
            self.calls.push(Call::InplacePut(pool, places, rows, false));
        }
    }

    pub(super) fn attention(&mut self, op: op::Attention, node: &Node) -> View {
        let (site, operands) = (Site::new(&self.model.graph, node), &node.operands);
        let pools = [self.pool(operands[1]), self.pool(operands[2])];
        let sinks = operands.get(5).map(|&sinks| self.get(sinks, Element::F32));
        let is_fused = self.model.target.fuses && sinks.is_none() && fits_fused(op, &pools);
        let queries = if is_fused { self.get(operands[0], Element::F16) } else { self.native(operands[0]) };
        let out = self.arena.allocate(Element::F16, &[queries.dims[0], node.ty.cols]);
        let mark = self.arena.mark();
        for &group in self.shape.groups(site) {
            let Group { first, sequences, queries: each, pages } = group;
            let part = |all: &View| all.narrowed(0, first, sequences * each).reshaped(&[sequences, each, all.dims[1]]);
            let work = Work {
                op,
                queries: part(&queries),
                pools: pools.clone(),
                pages: self.table(Table::Pages(site, group), Element::I32, &[sequences, pages]),
                mask: self.table(Table::Mask(site, group), Element::Bool, &[sequences, each, pages * PAGE_TOKENS]),
                sinks: sinks.clone(),
                out: part(&out),
            };
            match (is_fused, each) {
                (true, 1) if sequences * pages <= site.pool_pages => self.calls.push(attend_in_pages(work)),
                (true, 2..) => self.attend_to_copy(work),
                _ => self.attend_in_steps(&work),
            }
            self.arena.rewind(&mark);
        }
        out
    }

    fn pool(&self, pool: Value) -> View {
        let [pages, cols] = self.dims(pool);
        View::new(self.place(pool), 0, Element::F16, &[pages, PAGE_TOKENS, cols / PAGE_TOKENS])
    }

    /// Each sequence's keys, and its values, in order: `[sequences, entries, heads·width]`.
    fn entries(&mut self, work: &Work) -> [View; 2] {
        let (sequences, entries) = (work.mask.dims[0], work.mask.dims[2]);
        work.pools
            .each_ref()
            .map(|pool| self.select(pool, 0, &work.pages).reshaped(&[sequences, entries, pool.dims[2]]))
    }

    fn attend_to_copy(&mut self, work: Work) {
        let ([keys, values], Work { op, queries, mask, out, .. }) = (self.entries(&work), work);
        let (heads, kv_heads, any) = (op.heads as i64, op.kv_heads as i64, i32::MAX.into());
        #[rustfmt::skip]
        self.calls.push(Call::PromptFlashAttentionV3(
            queries, keys, values, None, mask, None, None, None, None, None, None, None,
            heads, op.scale.into(), any, any, c"BSH", kv_heads, ALL_MASK, PRECISE_WITH_ANY_MASK, out,
        ));
    }

    /// Two batched matmuls around a softmax. The heads that share keys and values are rows of one matrix.
    fn attend_in_steps(&mut self, work: &Work) {
        let (sequences, tokens, entries) = (work.mask.dims[0], work.mask.dims[1], work.mask.dims[2]);
        let (kv_heads, sharing) = (work.op.kv_heads, work.op.heads / work.op.kv_heads);
        let [keys, values] =
            self.entries(work).map(|all| all.reshaped(&[sequences, entries, kv_heads, all.dims[2] / kv_heads]));
        let (keys, values) = (keys.permuted(&[0, 2, 3, 1]), values.permuted(&[0, 2, 1, 3]));
        let by_head = |rows: &View| {
            let width = rows.dims[2] / work.op.heads;
            rows.reshaped(&[sequences, tokens, kv_heads, sharing, width]).permuted(&[0, 2, 3, 1, 4])
        };
        let (most, mark) = ((MOST_SCORES / (sequences * work.op.heads * entries)).max(1), self.arena.mark());
        for first in (0..tokens).step_by(most) {
            let count = most.min(tokens - first);
            let [queries, out] = [&work.queries, &work.out].map(|rows| by_head(rows).narrowed(3, first, count));
            let stacked = |cols| [sequences, kv_heads, sharing * count, cols];
            let scaled = |out| Call::Muls(queries.clone(), Scalar(work.op.scale), out);
            let queries = self.emit(Element::F16, &queries.dims, scaled).reshaped(&stacked(keys.dims[2]));
            let scores =
                self.emit(Element::F16, &stacked(entries), |out| Call::Matmul(queries, keys.clone(), out, KEEP_DTYPE));
            let mask = work.mask.narrowed(1, first, count).reshaped(&[sequences, 1, 1, count, entries]);
            let shares = self.shares(work, &scores.reshaped(&[sequences, kv_heads, sharing, count, entries]), mask);
            let mix = |out| Call::Matmul(shares.reshaped(&stacked(entries)), values.clone(), out, KEEP_DTYPE);
            if out.is_dense() {
                self.calls.push(mix(out.reshaped(&stacked(values.dims[3]))));
            } else {
                let mixed = self.emit(Element::F16, &stacked(values.dims[3]), mix).reshaped(&out.dims);
                self.calls.push(Call::InplaceCopy(out, mixed));
            }
            self.arena.rewind(&mark);
        }
    }

    /// The softmax of `[sequences, kv heads, heads of each, queries, entries]`, as F16.
    fn shares(&mut self, work: &Work, scores: &View, mask: View) -> View {
        let mut scores = self.clamp(scores, -SCORE_LIMIT, SCORE_LIMIT);
        if work.op.softcap != 0.0 {
            let wide = self.cast(&scores, Element::F32);
            let capped = self.soft_cap(&wide, work.op.softcap);
            scores = self.cast(&capped, Element::F16);
        }
        self.calls.push(Call::InplaceMaskedFillScalar(scores.clone(), mask, Scalar(MASKED)));
        let Some(sinks) = &work.sinks else { return self.map(&scores, |scores, out| Call::Softmax(scores, 4, out)) };

        let (mut dims, entries) = (scores.dims.clone(), scores.dims[4]);
        dims[4] += 1;
        let all = self.arena.allocate(Element::F32, &dims);
        self.calls.push(Call::InplaceCopy(all.narrowed(4, 0, entries), scores));
        self.calls.push(Call::InplaceCopy(all.narrowed(4, entries, 1), sinks.reshaped(&[1, dims[1], dims[2], 1, 1])));
        let shares = self.map(&all, |all, out| Call::Softmax(all, 4, out));
        self.cast(&shares.narrowed(4, 0, entries), Element::F16)
    }
}

/// The limits of both fused operators.
fn fits_fused(op: op::Attention, [keys, values]: &[View; 2]) -> bool {
    let width = keys.dims[2] / op.kv_heads;
    let heads_fit = op.heads <= 256 && op.heads / op.kv_heads <= 64 && op.heads * width < 65_535;
    op.softcap == 0.0 && keys.dims == values.dims && width.is_multiple_of(16) && width <= 512 && heads_fit
}

/// The lengths are host numbers, which a capture would freeze. So they are the padded ones, and the mask has the truth.
fn attend_in_pages(Work { op, queries, pools: [keys, values], pages, mask, out, .. }: Work) -> Call {
    let (lengths, heads) = (Ints(vec![mask.dims[2] as i64; mask.dims[0]]), op.heads as i64);
    #[rustfmt::skip]
    let call = Call::IncreFlashAttentionV4(
        queries, List(keys), List(values), None, mask, lengths, None, None, None, None, None, None, None,
        pages, None, heads, op.scale.into(), c"BSH", op.kv_heads as i64, PAGE_TOKENS as i64, PRECISE, out,
    );
    call
}
