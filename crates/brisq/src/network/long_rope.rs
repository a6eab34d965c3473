//! Which of LongRoPE's two sets of factors a sequence gets. For other models, every sequence counts as short.

use brisq_models::ModelGraph;

use super::Network;
use crate::cache::SequenceId;
use crate::{Input, Result};

impl Network {
    /// Whether a sequence of `len` tokens takes the long factors.
    pub(crate) fn is_long(&self, len: usize) -> bool {
        self.model.long_rope_after.is_some_and(|most| len > most)
    }

    /// The tokens that a sequence of `len` can gain without a change of factors.
    pub(crate) fn room_before_long(&self, len: usize) -> usize {
        self.model.long_rope_after.and_then(|most| most.checked_sub(len)).unwrap_or(usize::MAX)
    }

    /// Computes a sequence again, if `input` calls for other factors than it has.
    pub(super) fn choose_factors(&mut self, sequence: SequenceId, input: &Input<'_>) -> Result<()> {
        let total_len = input.total_len.max(self.cache.len(sequence) + input.tokens.len());
        let is_long = self.is_long(total_len);
        if input.tokens.is_empty() || self.cache.sequence(sequence).is_long == is_long {
            return Ok(());
        }
        let tokens = self.cache.restart(sequence, is_long)?;
        self.evaluate(&[sequence], &[Input::new(0, &tokens).with_total_len(total_len)], &mut |_, _, _| {})
    }
}

/// A token's row of [`ModelGraph::positions`], from its position in time, down and across.
pub(super) fn position_row(model: &ModelGraph, position: [usize; 3], is_long: bool) -> impl Iterator<Item = usize> {
    let row = match model.long_rope_after {
        None => position,
        Some(_) if is_long => [0, position[0], 0],
        Some(_) => [position[0], 0, 0],
    };
    row.into_iter().take(model.graph.ty(model.positions).cols)
}
