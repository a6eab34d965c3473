//! From spans of page lists to the pages that a model gathers, and the mask over them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use tensor_ir::{Error, PAGE_TOKENS, Result};

use super::feeds::{Host, below};
use super::shapes::Sizes;
use crate::translate::plan::{Extent, Reach};

/// One reach in one run.
pub(super) struct Attended<'a> {
    list: &'a [u32],
    spans: &'a [[u32; 3]],
    /// By page, the places that the run stores in: in which of the reach's stores, and from which row.
    fresh: BTreeMap<usize, [Option<(usize, usize)>; PAGE_TOKENS]>,
    /// The pages that hold an earlier run's entry of some span, in order.
    pub(super) pages: Vec<usize>,
}

impl<'a> Attended<'a> {
    pub(super) fn new(reach: &'a Reach, host: Host<'a>) -> Result<Self> {
        let (list, spans) = (host.words(&reach.pages), host.words(&reach.spans).as_chunks().0);
        let mut attended = Self { list, spans, fresh: BTreeMap::new(), pages: Vec::new() };
        for (store, (slots, _)) in reach.fresh.iter().enumerate() {
            for (row, slot) in host.words(slots).iter().map(|&slot| slot as usize).enumerate() {
                attended.fresh.entry(slot / PAGE_TOKENS).or_default()[slot % PAGE_TOKENS] = Some((store, row));
            }
        }
        let mut pages = BTreeSet::new();
        for &[first, start, end] in spans {
            if start >= end || (first as usize).saturating_add((end as usize - 1) / PAGE_TOKENS) >= list.len() {
                return Err(Error::invalid(format!("the span {start}..{end} from {first} is empty, or past the list")));
            }
            for (page, places) in attended.parts([first, start, end]) {
                below(page, reach.pool_pages, "page")?;
                if attended.fresh.get(&page).is_none_or(|fresh| fresh[places].contains(&None)) {
                    pages.insert(page);
                }
            }
        }
        attended.pages.extend(pages);
        Ok(attended)
    }

    /// The rows of the window to gather, head by head. The padding repeats the window's first page.
    pub(super) fn rows_in(&self, (window, gathered): &(Range<usize>, usize), heads: usize) -> Vec<u32> {
        let page = |index| self.pages.get(index).map_or(0, |page| page - window.start);
        (0..heads * gathered).map(|index| (page(index % gathered) * heads + index / gathered) as u32).collect()
    }

    /// For each span, the logarithm of how often it has each entry.
    pub(super) fn mask(&self, reach: &Reach, number: usize, sizes: &Sizes<'_>) -> Vec<f32> {
        let (entries, mut next) = (sizes.of(Extent::Entries(number)), sizes.of(Extent::Pages(number)) * PAGE_TOKENS);
        let mut starts = Vec::new();
        for &(_, count) in &reach.fresh {
            starts.push(next);
            next += sizes.rows(count);
        }
        let mut mask = vec![f32::NEG_INFINITY; self.spans.len() * entries];
        for (row, &span) in mask.chunks_mut(entries).zip(self.spans) {
            for (page, places) in self.parts(span) {
                let (first, fresh) = (self.pages.partition_point(|&other| other < page), self.fresh.get(&page));
                for place in places {
                    let stored = fresh.and_then(|fresh| fresh[place]).map(|(store, row)| starts[store] + row);
                    let entry = &mut row[stored.unwrap_or(first * PAGE_TOKENS + place)];
                    *entry = if entry.is_finite() { entry.exp().ln_1p() } else { 0.0 };
                }
            }
        }
        mask
    }

    /// Each page of a span, with the places that the span has of it.
    fn parts(&self, span: [u32; 3]) -> impl Iterator<Item = (usize, Range<usize>)> + use<'a> {
        let (list, [first, start, end]) = (self.list, span.map(|number| number as usize));
        (start / PAGE_TOKENS..end.div_ceil(PAGE_TOKENS)).map(move |index| {
            let before = index * PAGE_TOKENS;
            (list[first + index] as usize, start.saturating_sub(before)..PAGE_TOKENS.min(end - before))
        })
    }
}
