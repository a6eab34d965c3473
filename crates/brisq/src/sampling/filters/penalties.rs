//! The repeat, presence and frequency penalties lower the logits of recent tokens.

use super::{Candidates, Filter, History, Sampling, Settings};
use crate::Result;
use brisq_runtime::ensure;

struct Penalties {
    repeat: f32,
    presence: f32,
    frequency: f32,
    last_n: usize,
    /// A buffer for sorting the recent tokens.
    recent: Vec<u32>,
}

pub(super) fn build(options: &mut Sampling, model: &Settings) -> Result<Option<Box<dyn Filter>>> {
    let repeat = *options.repeat_penalty.get_or_insert(model.repeat_penalty.unwrap_or(1.0));
    let presence = *options.presence_penalty.get_or_insert(0.0);
    let frequency = *options.frequency_penalty.get_or_insert(0.0);
    let last_n = *options.repeat_last_n.get_or_insert(model.repeat_last_n.unwrap_or(64));
    ensure!(repeat.is_finite() && repeat > 0.0, "the repeat penalty must be above 0, not {repeat}");
    ensure!(presence.is_finite(), "the presence penalty must be a finite number, not {presence}");
    ensure!(frequency.is_finite(), "the frequency penalty must be a finite number, not {frequency}");
    if repeat == 1.0 && presence == 0.0 && frequency == 0.0 {
        return Ok(None);
    }
    Ok(Some(Box::new(Penalties { repeat, presence, frequency, last_n, recent: Vec::new() })))
}

impl Filter for Penalties {
    fn apply(&mut self, candidates: &mut Candidates<'_>, history: History<'_>) -> Result<()> {
        let start = history.tokens.len().saturating_sub(self.last_n);
        history.tokens[start..].clone_into(&mut self.recent);
        self.recent.sort_unstable();
        let counts = Vec::from_iter(self.recent.chunk_by(u32::eq).map(|equal| (equal[0], equal.len())));
        candidates.adjust(&counts, |logit, count| {
            let scaled = if logit > 0.0 { logit / self.repeat } else { logit * self.repeat };
            scaled - (count as f32 * self.frequency + self.presence)
        })
    }
}
