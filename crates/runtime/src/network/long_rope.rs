//! Which of LongRoPE's two sets of factors a sequence gets. For other models, every sequence counts as short.

use brisq_models::ModelGraph;

use super::{Input, Network};
use crate::{Result, SequenceId};

impl Network {
    /// Whether a sequence of `len` tokens takes LongRoPE's long factors.
    pub fn needs_long_rope(&self, len: usize) -> bool {
        needs_long_rope(&self.model, len)
    }

    /// The tokens that a sequence of `len` can gain without a change of factors.
    pub fn room_before_long_rope(&self, len: usize) -> usize {
        self.model.long_rope_after.and_then(|most| most.checked_sub(len)).unwrap_or(usize::MAX)
    }

    /// Computes a sequence again, if `input` calls for other factors than it has.
    pub(super) fn choose_rope_factors(&mut self, sequence: SequenceId, input: &Input<'_>) -> Result<()> {
        let total_len = input.total_len.max(self.cache.len(sequence) + input.tokens.len());
        let long_rope = self.needs_long_rope(total_len);
        if input.tokens.is_empty() || self.cache.sequence(sequence).long_rope == long_rope {
            return Ok(());
        }
        let tokens = self.cache.restart(sequence, long_rope)?;
        self.evaluate(&[sequence], &[Input::new(0, &tokens).with_total_len(total_len)], &mut |_, _, _| {})
    }
}

pub(super) fn needs_long_rope(model: &ModelGraph, len: usize) -> bool {
    model.long_rope_after.is_some_and(|most| len > most)
}
