//! Guesses at the next tokens, which the model then checks in one run. A wrong guess costs time and nothing else.

mod drafter;
mod lookup;

use std::path::PathBuf;

pub(crate) use drafter::Drafter;

use crate::Result;
use brisq_runtime::{Namespace, SequenceId};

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
        pace: Pace,
        most: usize,
    ) -> Result<()> {
        let count = pace.worthwhile(ROW_COST + self.drafter.as_ref().map_or(0.0, |drafter| drafter.cost)).min(most);
        match &mut self.drafter {
            _ if count == 0 => {}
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
        self.drafter.iter_mut().for_each(|drafter| drafter.network.cache.clear());
    }
}

/// How often a request's recent guesses were right.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pace {
    right: f32,
    wrong: f32,
}

impl Pace {
    /// The record fades even in steps with no draft, so that guessing is tried again now and then.
    pub(crate) fn record(&mut self, drafted: usize, accepted: usize) {
        let memory = if drafted == 0 { 0.97 } else { 0.9 };
        self.right = self.right * memory + accepted as f32;
        self.wrong = self.wrong * memory + f32::from(accepted < drafted);
    }

    /// The longest draft whose last token is right more often than its `cost`.
    fn worthwhile(self, cost: f32) -> usize {
        let chance = (self.right + 1.0) / (self.right + self.wrong + 1.5);
        // However dear a guess is, a fresh record allows one.
        (cost.min(0.6).ln() / chance.ln()) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::{Pace, ROW_COST};

    fn drafted_in_200_steps(is_right: bool) -> usize {
        let mut pace = Pace::default();
        let step = |_| {
            let count = pace.worthwhile(ROW_COST).min(16);
            pace.record(count, if is_right { count } else { 0 });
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
