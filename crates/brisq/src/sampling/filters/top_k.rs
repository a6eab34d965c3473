//! Top-k keeps a fixed number of the likeliest tokens.

use super::{Candidates, Filter, History, Sampling, Settings};
use crate::Result;

struct TopK(usize);

pub(super) fn build(options: &mut Sampling, model: &Settings) -> Result<Option<Box<dyn Filter>>> {
    let k = *options.top_k.get_or_insert(model.top_k.unwrap_or(40));
    Ok(if k == 0 { None } else { Some(Box::new(TopK(k))) })
}

impl Filter for TopK {
    fn apply(&mut self, candidates: &mut Candidates<'_>, _history: History<'_>) -> Result<()> {
        candidates.keep_top(self.0)
    }

    fn keeps_likeliest(&self) -> bool {
        true
    }
}
