//! Guesses at the next tokens, which the model then checks in one run. A wrong guess costs time and nothing else.

mod drafter;
mod lookup;

use std::path::PathBuf;

use brisq_runtime::{Namespace, SequenceId};

pub(crate) use drafter::Drafter;

use crate::Result;

/// What one more row in a run costs, as a share of a run with one row.
const ROW_COST: f32 = 0.3;

/// Where guesses at the next tokens come from. The reply is the same with any of them; only its speed changes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Speculation {
    /// No guesses.
    #[default]
    Off,
    /// What followed the latest tokens earlier in the conversation. It suits editing and quoting.
    Lookup,
    /// A smaller model with the same vocabulary, at this path.
    Draft(PathBuf),
}

pub(crate) struct Speculator {
    /// Without one, drafts come from lookup.
    pub(crate) drafter: Option<Drafter>,
    pub(crate) max_tokens: usize,
    pub(crate) vocab_size: usize,
}

/// A request's guesses for this step, and its sequence in the draft model.
#[derive(Default)]
pub(crate) struct Draft {
    pub(crate) tokens: Vec<u32>,
    sequence: Option<SequenceId>,
}

impl Speculator {
    /// Guesses at up to `most` tokens after `tokens`.
    pub(crate) fn propose(
        &mut self,
        draft: &mut Draft,
        tokens: &[u32],
        namespace: &Namespace,
        acceptance: AcceptanceRate,
        most: usize,
    ) -> Result<()> {
        let drafting_cost = self.drafter.as_ref().map_or(0.0, |drafter| drafter.cost);
        let count = acceptance.draft_len(ROW_COST + drafting_cost).min(most);
        if count == 0 {
            return Ok(());
        }
        match &mut self.drafter {
            Some(drafter) => drafter.propose(draft, tokens, namespace, count)?,
            None => lookup::propose(tokens, count, &mut draft.tokens),
        }
        // Vocabularies may differ in their padding.
        if draft.tokens.iter().any(|&token| token as usize >= self.vocab_size) {
            draft.tokens.clear();
        }
        Ok(())
    }

    pub(crate) fn finish(&mut self, draft: Draft) {
        if let Some((drafter, sequence)) = self.drafter.as_mut().zip(draft.sequence) {
            drafter.network.cache.keep(sequence);
        }
    }

    pub(crate) fn clear_cache(&mut self) {
        if let Some(drafter) = &mut self.drafter {
            drafter.network.cache.clear();
        }
    }
}

/// How often a request's recent guesses were right.
#[derive(Clone, Copy, Default)]
pub(crate) struct AcceptanceRate {
    right: f32,
    wrong: f32,
}

impl AcceptanceRate {
    /// The record fades even in steps with no draft, so that guessing is tried again now and then.
    pub(crate) fn record(&mut self, drafted: usize, accepted: usize) {
        let decay = if drafted == 0 { 0.97 } else { 0.9 };
        self.right = self.right * decay + accepted as f32;
        self.wrong = self.wrong * decay + f32::from(accepted < drafted);
    }

    /// The longest draft whose last token is worth its `cost`. If each guess is right with some chance, the nth is
    /// accepted with that chance to the nth power.
    fn draft_len(self, cost: f32) -> usize {
        let chance = (self.right + 1.0) / (self.right + self.wrong + 1.5);
        // However much a guess costs, a new request gets to try one.
        (cost.min(0.6).ln() / chance.ln()) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::{AcceptanceRate, ROW_COST};

    fn drafted_in_200_steps(is_right: bool) -> usize {
        let mut acceptance = AcceptanceRate::default();
        let step = |_| {
            let count = acceptance.draft_len(ROW_COST).min(16);
            acceptance.record(count, if is_right { count } else { 0 });
            count
        };
        (0..200).map(step).sum()
    }

    #[test]
    fn wrong_guesses_become_rare_and_right_ones_long() {
        assert!((5..30).contains(&drafted_in_200_steps(false)));
        assert!(drafted_in_200_steps(true) > 195 * 16);
    }
}
