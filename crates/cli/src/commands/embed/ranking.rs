//! The texts that answer a query, best first.

use anyhow::Result;

use super::input::Item;
use super::record::{AddedField, Record};
use crate::console;

struct Entry {
    record: Record,
    /// The text's place in the input, from zero. Blank lines count.
    index: usize,
    score: f32,
}

pub(super) struct Ranking {
    entries: Vec<Entry>,
    /// How many are printed, if not all.
    top_n: Option<usize>,
    index_field: AddedField,
    score_field: AddedField,
}

impl Ranking {
    pub(super) fn new(top_n: Option<usize>) -> Self {
        Self {
            entries: Vec::new(),
            top_n,
            index_field: AddedField::new("index"),
            score_field: AddedField::new("score"),
        }
    }

    pub(super) fn push(&mut self, item: &Item, index: usize, score: f32) {
        let record = item.to_record();
        self.index_field.make_way_for(&record);
        self.score_field.make_way_for(&record);
        self.entries.push(Entry { record, index, score });
        // Dropping the worst only now and then keeps both the memory and the sorting small.
        if self.top_n.is_some_and(|top_n| self.entries.len() / 2 >= top_n) {
            self.keep_best();
        }
    }

    pub(super) fn print(mut self) -> Result<()> {
        self.keep_best();
        for Entry { record, index, score } in &self.entries {
            let index = index.to_string();
            let score = serde_json::to_string(score)?;
            console::print_line(record.with(&[(&self.index_field, &index), (&self.score_field, &score)]))?;
        }
        Ok(())
    }

    fn keep_best(&mut self) {
        self.entries.sort_by(|a, b| b.score.total_cmp(&a.score));
        self.entries.truncate(self.top_n.unwrap_or(usize::MAX));
    }
}
