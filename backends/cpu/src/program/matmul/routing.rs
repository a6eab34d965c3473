//! The order in which experts take their tokens.

use std::ops::Range;

use tensor_ir::{Result, Value};

use crate::program::check_ids;

/// Sorts the choices by expert, so that each expert's matrices are read once for all its tokens.
pub(super) struct Routing {
    pub(super) ids: Value,
    pub(super) experts: usize,
    /// For each place, its expert and its choice's index in `ids`.
    places: Vec<(u32, usize)>,
}

impl Routing {
    pub(super) fn new(ids: Value, experts: usize, most_places: usize) -> Self {
        Self { ids, experts, places: Vec::with_capacity(most_places) }
    }

    pub(super) fn sort(&mut self, ids: &[u32]) -> Result<()> {
        check_ids("ExpertMatMul", ids, self.experts)?;
        self.places.clear();
        self.places.extend(ids.iter().copied().zip(0..));
        self.places.sort_unstable();
        Ok(())
    }

    /// The index in `ids` of a place's choice.
    pub(super) fn choice(&self, place: usize) -> usize {
        self.places[place].1
    }

    /// Each expert that was chosen, with its places.
    pub(super) fn chosen(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let mut end = 0;
        self.places.chunk_by(|a, b| a.0 == b.0).map(move |run| {
            end += run.len();
            (run[0].0 as usize, end - run.len()..end)
        })
    }
}
