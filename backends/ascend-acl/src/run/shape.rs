//! All that a run's list of operators depends on. Whatever else differs between runs is in their tables.

use std::ops::Range;

use tensor_ir::{Dim, Graph, Node, Op, PAGE_TOKENS, Symbol, Value};

use super::{Host, push_new};
use crate::chip::Chip;

/// Up to this many rows, launching costs more than computing, and the same shape soon comes again.
const SHORT_ROWS: usize = 64;

#[derive(Clone, PartialEq)]
pub(crate) struct Shape {
    /// Whether it is worth capturing.
    pub(crate) is_short: bool,
    rows: Vec<(Symbol, usize)>,
    groups: Vec<(Site, Vec<Group>)>,
    /// For slots that are stored by copying.
    stretches: Vec<(Value, Vec<Stretch>)>,
}

/// What the attention layers that see the same pages have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Site {
    spans: Value,
    pub(super) pages: Value,
    pub(crate) pool_pages: usize,
}

/// Neighbouring tokens that attend in one operator: some of one sequence, or one of each of some.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Group {
    pub(crate) first: usize,
    pub(crate) sequences: usize,
    /// The tokens of each sequence.
    pub(crate) queries: usize,
    /// The pages that each sequence is shown, padding included.
    pub(crate) pages: usize,
}

/// Neighbouring tokens that go to neighbouring slots.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Stretch {
    pub(crate) first: usize,
    pub(crate) slot: usize,
    pub(crate) len: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) list: usize,
    pub(super) start: usize,
    pub(super) end: usize,
}

/// The parts of a graph that its runs' shapes come from.
pub(super) struct Outline {
    /// Those that count the rows of something on the device, which a page list isn't.
    symbols: Vec<Symbol>,
    sites: Vec<Site>,
    /// On the 310P, which scatters only single numbers, a long run's keys and values are copied to these slots.
    copied_slots: Vec<Value>,
}

impl Shape {
    pub(crate) fn rows(&self, dim: Dim) -> usize {
        match dim {
            Dim::Symbol(symbol) => entry(&self.rows, &symbol).copied().unwrap_or(0),
            Dim::Fixed(rows) => rows,
        }
    }

    pub(crate) fn groups(&self, site: Site) -> &[Group] {
        entry(&self.groups, &site).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn stretches(&self, slots: Value) -> Option<&[Stretch]> {
        entry(&self.stretches, &slots).map(Vec::as_slice)
    }
}

fn entry<'a, K: PartialEq, V>(list: &'a [(K, V)], key: &K) -> Option<&'a V> {
    list.iter().find(|(other, _)| other == key).map(|(_, value)| value)
}

impl Outline {
    pub(super) fn new(graph: &Graph, chip: Chip) -> Self {
        let mut outline = Self { symbols: Vec::new(), sites: Vec::new(), copied_slots: Vec::new() };
        for (value, node) in graph.nodes().filter(|(_, node)| !node.operands.is_empty()) {
            for counted in [value, node.operands[0]] {
                if let Dim::Symbol(symbol) = graph.ty(counted).rows {
                    push_new(&mut outline.symbols, symbol);
                }
            }
            match node.op {
                Op::Attention(_) => push_new(&mut outline.sites, Site::new(graph, node)),
                Op::StoreKv(_) if chip == Chip::Ascend310P => push_new(&mut outline.copied_slots, node.operands[4]),
                _ => {}
            }
        }
        outline
    }

    pub(super) fn shape(&self, host: &Host<'_>) -> Shape {
        let rows = Vec::from_iter(self.symbols.iter().map(|&symbol| (symbol, host.frame.rows(symbol.into()))));
        let mut counts = rows.iter().map(|&(_, rows)| rows).chain(self.sites.iter().map(|site| host.rows(site.spans)));
        let is_short = counts.all(|rows| rows <= SHORT_ROWS);
        let groups = self.sites.iter().map(|&site| (site, site.groups(host, is_short))).collect();
        let copied = self.copied_slots.iter().filter(|_| !is_short);
        Shape {
            is_short,
            rows,
            groups,
            stretches: copied.map(|&slots| (slots, stretches(host.words(slots)))).collect(),
        }
    }

    /// A full batch of one sequence that fills the pools, which takes about the most memory.
    pub(super) fn largest(&self, graph: &Graph) -> Shape {
        let tokens = |value| graph.ty(value).rows.bound();
        let group = |site: &Site| Group { first: 0, sequences: 1, queries: tokens(site.spans), pages: site.pool_pages };
        Shape {
            is_short: false,
            rows: self.symbols.iter().map(|&symbol| (symbol, symbol.bound())).collect(),
            groups: self.sites.iter().map(|site| (*site, vec![group(site)])).collect(),
            stretches: self.copied_slots.iter().map(|&slots| (slots, Vec::new())).collect(),
        }
    }
}

impl Site {
    pub(crate) fn new(graph: &Graph, attention: &Node) -> Self {
        let operands = &attention.operands;
        Self { spans: operands[4], pages: operands[3], pool_pages: graph.ty(operands[1]).rows.bound() }
    }

    pub(super) fn spans<'a>(self, host: &'a Host<'_>) -> impl Iterator<Item = Span> + Clone + 'a {
        let span =
            |words: &[u32; 3]| Span { list: words[0] as usize, start: words[1] as usize, end: words[2] as usize };
        host.words(self.spans).as_chunks().0.iter().map(span)
    }

    /// No group is shown more pages than a pool has: the paged operator demands that, and it bounds the others' copies.
    fn groups(self, host: &Host<'_>, is_short: bool) -> Vec<Group> {
        let (mut groups, mut first) = (Vec::<Group>::new(), 0);
        for spans in Vec::from_iter(self.spans(host)).chunk_by(|a, b| a.list == b.list) {
            let (queries, needed) = (spans.len(), Span::hull(spans.iter().copied()).pages().len());
            let pages = if is_short { padded(needed).min(self.pool_pages).max(needed) } else { needed };
            let fits = |group: &Group| (group.sequences + 1) * group.pages.max(pages) <= self.pool_pages;
            match groups.last_mut() {
                Some(last) if queries == 1 && last.queries == 1 && fits(last) => {
                    (last.sequences, last.pages) = (last.sequences + 1, last.pages.max(pages));
                }
                _ => groups.push(Group { first, sequences: 1, queries, pages }),
            }
            first += queries;
        }
        groups
    }
}

impl Span {
    /// The least span that covers some spans of one list.
    pub(super) fn hull(spans: impl Iterator<Item = Self>) -> Self {
        let nothing = Self { list: 0, start: usize::MAX, end: 0 };
        spans.fold(nothing, |a, b| Self { list: b.list, start: a.start.min(b.start), end: a.end.max(b.end) })
    }

    /// Counted from the start of its list.
    pub(super) fn pages(self) -> Range<usize> {
        self.start / PAGE_TOKENS..self.end.div_ceil(PAGE_TOKENS)
    }
}

/// Four sizes in each doubling, so that one capture serves at least 256 tokens.
fn padded(pages: usize) -> usize {
    pages.next_multiple_of((pages.next_power_of_two() / 8).max(8))
}

fn stretches(slots: &[u32]) -> Vec<Stretch> {
    let stretch = |end: &mut usize, slots: &[u32]| {
        let first = std::mem::replace(end, *end + slots.len());
        Some(Stretch { first, slot: slots[0] as usize, len: slots.len() })
    };
    slots.chunk_by(|a, b| a + 1 == *b).scan(0, stretch).collect()
}
