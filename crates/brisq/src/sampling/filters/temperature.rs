//! The temperature divides the logits. At zero, only the likeliest token is left.

use super::{Candidates, Filter, History, Sampling, Settings};
use crate::Result;
use brisq_runtime::ensure;

struct Temperature(f32);

pub(super) fn build(options: &mut Sampling, model: &Settings) -> Result<Option<Box<dyn Filter>>> {
    let temperature = *options.temperature.get_or_insert(model.temperature.unwrap_or(0.8));
    ensure!(temperature.is_finite() && temperature >= 0.0, "the temperature must be 0 or more, not {temperature}");
    Ok(if temperature == 1.0 { None } else { Some(Box::new(Temperature(temperature))) })
}

impl Filter for Temperature {
    fn apply(&mut self, candidates: &mut Candidates<'_>, _history: History<'_>) -> Result<()> {
        if self.is_greedy() {
            return candidates.keep_top(1);
        }
        candidates.divide(self.0)
    }

    fn is_greedy(&self) -> bool {
        self.0 == 0.0
    }
}
