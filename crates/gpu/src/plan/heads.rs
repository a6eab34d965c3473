//! One launch for all that lies between a layer's projections and its attention: norms, rope and storing.

use tensor_ir::op::{self, NormKind, Pairing};
use tensor_ir::{Dim, Node, Op, PAGE_TOKENS, Result, Value};

use super::attention::PoolPart;
use super::planner::Planner;
use super::window::Window;
use super::{Place, operands};
use crate::kernel::{Heads, Kernel, Pool, Segment, StoreAttend};
use crate::run::Check;

const NAMES: [(&str, &str); 3] = [("queries", "query_scale"), ("keys", "key_scale"), ("values", "")];

/// A [`Segment`] whose operands have no views yet.
#[derive(Clone, Copy, Default)]
struct Strand {
    segment: Segment,
    x: Option<Place>,
    scale: Option<Place>,
    /// The angles, and which values they turn.
    turn: Option<(Place, Pairing)>,
}

/// The work of a `StoreKv` that the attention after it can do.
#[derive(Clone, Copy)]
pub(super) struct PendingHeads {
    strands: [Strand; 3],
    slots: Place,
}

impl Window<'_> {
    /// Adds the parameters of [`StoreAttend`].
    pub(super) fn store(&mut self, pending: &PendingHeads, part: &PoolPart) {
        let heads = self.heads(pending.strands, None, Some((pending.slots, part)));
        self.extend(&StoreAttend { heads });
    }

    fn heads(&mut self, strands: [Strand; 3], y: Option<Place>, store: Option<(Place, &PoolPart)>) -> Heads {
        let turn = strands.iter().find_map(|strand| strand.turn);
        let segments: [Segment; 3] = std::array::from_fn(|index| {
            let (Strand { segment, x, scale, .. }, names) = (strands[index], NAMES[index]);
            Segment { x: self.view(names.0, x), scale: self.view(names.1, scale), ..segment }
        });
        let [key_pool, value_pool] = store.map_or([Pool::default(); 2], |(_, part)| part.bind(self));
        Heads {
            rows_at: self.rows_at,
            adjacent: matches!(turn, Some((_, Pairing::Adjacent))).into(),
            first_page: store.map_or(0, |(_, part)| part.pages.start),
            page_count: store.map_or(0, |(_, part)| part.pages.len()),
            segments,
            angles: self.view("angles", turn.map(|turn| turn.0)),
            slots: self.view("slots", store.map(|store| store.0)),
            y: self.view("y", y),
            key_pool,
            value_pool,
        }
    }
}

impl Planner<'_> {
    /// Marks the nodes that a later `Rope` or `StoreKv` computes.
    pub(super) fn fuse_heads(&mut self) {
        let (graph, mut ropes) = (self.graph, Vec::new());
        for (value, node) in graph.nodes() {
            match node.op {
                Op::Rope(op) => {
                    let input = node.operands[0];
                    let is_per_head = |norm: op::Norm| (norm.kind, norm.width) == (NormKind::Rms, op.head_dim);
                    let fits = matches!(graph.node(input).op, Op::Norm(norm) if is_per_head(norm));
                    self.known[input.index()].fused |= fits && self.sole_user(input).is_some();
                    ropes.push(value);
                }
                Op::StoreKv(op) => {
                    let keys = node.operands[2];
                    let Node { op: Op::Rope(rope), operands, ty, .. } = graph.node(keys) else { continue };
                    if rope.head_dim * op.kv_heads != ty.cols || self.sole_user(keys).is_none() {
                        continue;
                    }
                    self.known[keys.index()].fused = true;
                    let can_wait = |queries: &&Value| {
                        let (node, known) = (graph.node(**queries), &self.known[queries.index()]);
                        let is_alike = node.op == Op::Rope(*rope) && node.operands[1] == operands[1];
                        is_alike && !known.fused && known.users.iter().all(|&user| user > value)
                    };
                    if let Some(&queries) = ropes.iter().rfind(can_wait) {
                        self.known[queries.index()].fused = true;
                        self.stored_queries.insert(value, queries);
                    }
                }
                _ => {}
            }
        }
    }

    pub(super) fn rope(&mut self, value: Value) -> Result<()> {
        let strands = [self.turned(value)?, Strand::default(), Strand::default()];
        let y = self.write(value)?;
        self.heads(self.graph.ty(value).rows, strands, Some(y), None, false);
        Ok(())
    }

    pub(super) fn store(&mut self, value: Value, node: &Node, op: op::StoreKv) -> Result<()> {
        let [key_pool, value_pool, keys, values, slots] = operands(node);
        self.check_ids(slots, Dim::Fixed(self.graph.ty(key_pool).rows.bound() * PAGE_TOKENS), "slot")?;
        self.check(Check::Distinct(self.on_host(slots)?));

        let queries = self.stored_queries.get(&value).copied();
        let mut strands = [
            queries.map_or(Ok(Strand::default()), |queries| self.turned(queries))?,
            if self.is_awaited(keys) { self.turned(keys)? } else { self.plain(keys, op.kv_heads)? },
            self.plain(values, op.kv_heads)?,
        ];
        let (y, slots) = (queries.map(|queries| self.write(queries)).transpose()?, self.read(slots)?);
        let attention = queries.and_then(|queries| self.attention_that_stores(value, queries));
        if let Some(attention) = attention {
            self.known[attention.index()].heads = Some(PendingHeads { strands, slots });
        }
        let is_left = attention.is_some() && self.rows(node.ty.rows) == 1;
        for part in self.pool_parts([key_pool, value_pool]) {
            self.heads(node.ty.rows, strands, y, Some((slots, &part)), is_left);
            strands[0] = Strand::default();
        }
        Ok(())
    }

    /// The heads that were left to an `Attention`. Their operands are kept until this step.
    pub(super) fn pending_heads(&mut self, attention: Value) -> Option<PendingHeads> {
        let pending = self.known[attention.index()].heads?;
        let operands = pending.strands.map(|strand| [strand.x, strand.scale, strand.turn.map(|turn| turn.0)]);
        for place in operands.into_iter().flatten().flatten().chain([pending.slots]) {
            self.used(place);
        }
        Some(pending)
    }

    /// Whether a value was left for this launch to compute.
    fn is_awaited(&self, value: Value) -> bool {
        self.known[value.index()].fused && !self.is_ready(value)
    }

    fn plain(&mut self, x: Value, heads: usize) -> Result<Strand> {
        let segment = Segment { heads, dim: self.graph.ty(x).cols / heads, ..Segment::default() };
        Ok(Strand { segment, x: Some(self.read(x)?), ..Strand::default() })
    }

    /// A `Rope`, with the `Norm` before it if that was left to it.
    fn turned(&mut self, rope: Value) -> Result<Strand> {
        let node = self.graph.node(rope);
        let (Op::Rope(op), [x, angles]) = (node.op, operands(node)) else { unreachable!("only a rope is turned") };
        let (heads, input) = (node.ty.cols / op.head_dim, self.graph.node(x));
        let mut strand = match input.op {
            Op::Norm(norm) if self.is_awaited(x) => {
                let mut strand = self.plain(input.operands[0], heads)?;
                (strand.segment.normed, strand.segment.eps) = (1, norm.eps);
                strand.scale = input.operands.get(1).map(|&scale| self.read_repeated(scale)).transpose()?;
                strand
            }
            _ => self.plain(x, heads)?,
        };
        strand.segment.pairs = self.graph.ty(angles).cols / 2;
        strand.turn = Some((self.read(angles)?, op.pairing));
        Ok(strand)
    }

    /// Launches [`Heads`], unless in this class that `is_left` to attention.
    fn heads(
        &mut self,
        rows: Dim,
        strands: [Strand; 3],
        y: Option<Place>,
        store: Option<(Place, &PoolPart)>,
        is_left: bool,
    ) {
        let count = if is_left { 0 } else { strands.iter().map(|strand| strand.segment.heads).sum() };
        self.launch(Kernel::Heads, rows, |w| (w.heads(strands, y, store), [count, w.rows, 1]));
    }
}
