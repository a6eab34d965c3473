//! Logits for given tokens, with no sampling and no prefix cache: what scoring and benchmarks need.

use std::fmt;
use std::ops::Range;

use crate::cache::{Hit, SequenceId};
use crate::error::ensure;
use crate::network::{Network, check_tokens};
use crate::{Reading, Result};

/// A model's sequences, numbered from zero and empty at first. Made by [`Model::evaluator`](crate::Model::evaluator).
pub struct Evaluator<'m> {
    network: &'m mut Network,
    sequences: Vec<SequenceId>,
}

/// Tokens to append to a sequence.
#[derive(Clone, Debug)]
pub struct Input<'t> {
    pub(crate) sequence: usize,
    pub(crate) tokens: &'t [u32],
    pub(crate) logits: Range<usize>,
    pub(crate) total_len: usize,
}

impl<'t> Input<'t> {
    /// Tokens whose logits aren't wanted.
    pub fn new(sequence: usize, tokens: &'t [u32]) -> Self {
        Self { sequence, tokens, logits: 0..0, total_len: 0 }
    }

    /// Asks for the logits that follow each of `tokens[range]`.
    #[must_use]
    pub fn with_logits(self, range: Range<usize>) -> Self {
        Self { logits: range, ..self }
    }

    /// Asks for the logits that follow the last token.
    #[must_use]
    pub fn with_last_logits(self) -> Self {
        let len = self.tokens.len();
        self.with_logits(len.saturating_sub(1)..len)
    }

    /// Tells how long the sequence will be in the end, for a text that is given a part at a time.
    ///
    /// Only LongRoPE depends on that. Without it, a sequence gets the factors for its length after this input, and
    /// its earlier tokens are computed again if they had the others.
    #[must_use]
    pub fn with_total_len(self, total_len: usize) -> Self {
        Self { total_len, ..self }
    }

    /// Cuts off the longest start that has at most `tokens` tokens and `outputs` rows of logits.
    pub(crate) fn take(&mut self, tokens: usize, outputs: usize) -> Self {
        let Range { start, end } = self.logits;
        let len = if self.logits.len() > outputs { start + outputs } else { self.tokens.len() }.min(tokens);
        let (taken, rest) = self.tokens.split_at(len);
        (self.tokens, self.logits) = (rest, start.saturating_sub(len)..end.saturating_sub(len));
        Self { tokens: taken, logits: start.min(len)..end.min(len), ..*self }
    }
}

impl<'m> Evaluator<'m> {
    pub(crate) fn new(network: &'m mut Network) -> Result<Self> {
        let mut evaluator = Self { network, sequences: Vec::new() };
        for _ in 0..evaluator.network.limits.sequences {
            evaluator.sequences.push(evaluator.network.cache.open(Hit::default(), None)?);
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
        for (index, Input { sequence, tokens, logits, .. }) in inputs.iter().enumerate() {
            let (len, context) = (self.len(*sequence)? + tokens.len(), self.network.limits.context);
            ensure!(
                inputs[..index].iter().all(|other| other.sequence != *sequence),
                "sequence {sequence} is given twice"
            );
            ensure!(logits.end <= tokens.len(), "{} tokens have no logits {logits:?}", tokens.len());
            check_tokens(tokens, self.network.vocab_size)?;
            if len > context {
                return Err(crate::Error::context_exceeded(len, context));
            }
        }
        self.network.observe(&self.sequences, inputs, &mut visit, &mut read).or_else(|error| {
            self.sequences.iter().try_for_each(|&sequence| self.network.cache.truncate(sequence, 0))?;
            Err(error)
        })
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
        let (len, id) = (len.min(self.len(sequence)?), self.sequences[sequence]);
        let tokens = self.network.cache.sequence(id).tokens[..len].to_vec();
        self.network.cache.truncate(id, len)?;
        self.evaluate(&[Input::new(sequence, &tokens[self.network.cache.len(id)..])], |_, _, _| {})
    }
}

impl Drop for Evaluator<'_> {
    fn drop(&mut self) {
        self.sequences.iter().for_each(|&sequence| self.network.cache.discard(sequence));
    }
}

impl fmt::Debug for Evaluator<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Evaluator").field("sequences", &self.sequences.len()).finish_non_exhaustive()
    }
}
