//! Logits for given tokens, with no sampling and no prefix cache: what scoring and benchmarks need.

use std::fmt;

use brisq_runtime::{Network, PrefixMatch, SequenceId, ensure};

use crate::{Input, Reading, Result};

/// A model's sequences, numbered from zero and empty at first. Made by [`Model::evaluator`](crate::Model::evaluator).
pub struct Evaluator<'m> {
    network: &'m mut Network,
    sequences: Vec<SequenceId>,
}

impl<'m> Evaluator<'m> {
    pub(crate) fn new(network: &'m mut Network) -> Result<Self> {
        let mut evaluator = Self { network, sequences: Vec::new() };
        for _ in 0..evaluator.network.capacity.sequences {
            evaluator.sequences.push(evaluator.network.cache.open(PrefixMatch::default(), None)?);
        }
        Ok(evaluator)
    }

    /// Appends each input to its sequence, in as few batches as possible. `visit` gets the wanted logits in order,
    /// each with its sequence and the position of the token that they follow.
    ///
    /// If the sequences together outgrow the context, or the device fails, all of them are emptied.
    pub fn evaluate(&mut self, inputs: &[Input<'_>], visit: impl FnMut(usize, usize, &[f32])) -> Result<()> {
        self.observe(inputs, visit, |_| {})
    }

    /// As [`evaluate`](Self::evaluate), and `read` gets each value of the model's
    /// [`probe`](crate::LoadOptions::probe) after each batch.
    pub fn observe(
        &mut self,
        inputs: &[Input<'_>],
        mut visit: impl FnMut(usize, usize, &[f32]),
        mut read: impl FnMut(Reading<'_>),
    ) -> Result<()> {
        self.network.check_inputs(&self.sequences, inputs)?;
        let outcome = self.network.observe(&self.sequences, inputs, &mut visit, &mut read);
        if outcome.is_err() {
            for &sequence in &self.sequences {
                self.network.cache.truncate(sequence, 0)?;
            }
        }
        outcome
    }

    /// The tokens in a sequence.
    pub fn len(&self, sequence: usize) -> Result<usize> {
        let count = self.sequences.len();
        ensure!(sequence < count, "there is no sequence {sequence}: the model was loaded for {count}");
        Ok(self.network.cache.len(self.sequences[sequence]))
    }

    /// Keeps at most the first `len` tokens of a sequence. Where a sliding window or a recurrent state has moved on
    /// from them, this computes them again.
    pub fn truncate(&mut self, sequence: usize, len: usize) -> Result<()> {
        let len = len.min(self.len(sequence)?);
        let id = self.sequences[sequence];
        let tokens = self.network.cache.sequence(id).tokens[..len].to_vec();
        self.network.cache.truncate(id, len)?;
        self.evaluate(&[Input::new(sequence, &tokens[self.network.cache.len(id)..])], |_, _, _| {})
    }
}

impl Drop for Evaluator<'_> {
    fn drop(&mut self) {
        for &sequence in &self.sequences {
            self.network.cache.discard(sequence);
        }
    }
}

impl fmt::Debug for Evaluator<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Evaluator").field("sequences", &self.sequences.len()).finish_non_exhaustive()
    }
}
