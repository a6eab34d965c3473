//! Checking a run's ids. Operators check none, and an NPU that meets a bad one may have to be reset.

use tensor_ir::{Error, Graph, Op, PAGE_TOKENS, Result, Value};

use super::shape::{Site, Span};
use super::{Host, push_new};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Check {
    Rows { ids: Value, table: Value },
    Slots { ids: Value, count: usize },
    Spans(Site),
}

impl Check {
    pub(super) fn all(graph: &Graph) -> Vec<Self> {
        let mut checks = Vec::new();
        for (_, node) in graph.nodes() {
            let check = match (node.op, &node.operands[..]) {
                (Op::Gather, &[table, ids]) => Self::Rows { ids, table },
                (Op::StoreKv(_), &[pool, .., ids]) => {
                    Self::Slots { ids, count: graph.ty(pool).rows.bound() * PAGE_TOKENS }
                }
                (Op::Attention(_), _) => Self::Spans(Site::new(graph, node)),
                _ => continue,
            };
            push_new(&mut checks, check);
        }
        checks
    }

    pub(super) fn verify(self, host: &Host<'_>) -> Result<()> {
        match self {
            Self::Rows { ids, table } => within(host.words(ids), host.rows(table), "row"),
            Self::Slots { ids, count } => {
                let mut slots = host.words(ids).to_vec();
                slots.sort_unstable();
                match slots.chunk_by(u32::eq).find(|same| same.len() > 1) {
                    Some(same) => Err(Error::invalid(format!("{} tokens go to slot {}", same.len(), same[0]))),
                    None => within(&slots, count, "slot"),
                }
            }
            Self::Spans(site) => site.spans(host).try_for_each(|span| {
                let Span { list, start, end } = span;
                match host.words(site.pages).get(list..).and_then(|pages| pages.get(span.pages())) {
                    Some(pages) if start < end => within(pages, site.pool_pages, "page"),
                    _ => Err(Error::invalid(format!("the span {start}..{end} from {list} is empty, or isn't listed"))),
                }
            }),
        }
    }
}

fn within(ids: &[u32], count: usize, what: &str) -> Result<()> {
    match ids.iter().max() {
        Some(&id) if id as usize >= count => Err(Error::invalid(format!("there is no {what} {id} among {count}"))),
        _ => Ok(()),
    }
}
