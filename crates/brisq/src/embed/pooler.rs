//! Packing sequences into runs, and pooling their states.

use super::Sequence;
use crate::{Pooling, Result};
use brisq_runtime::{Network, Text};

/// A decoder cuts texts to fill its runs, so only the last run of those that it is given together is short.
const DECODER_RUNS: usize = 16;

pub(crate) struct Pooler {
    pub(crate) network: Network,
    pub(crate) pooling: Pooling,
    pub(crate) is_bidirectional: bool,
    /// The tokens that make a run worth starting.
    pub(crate) run_tokens: usize,
}

impl Pooler {
    /// One state for each sequence. None may be empty, or longer than the window.
    pub(super) fn pooled(&mut self, mut sequences: &[Sequence]) -> Result<Vec<Vec<f32>>> {
        let mut states = Vec::with_capacity(sequences.len());
        while !sequences.is_empty() {
            let (group, rest) = sequences.split_at(self.group_len(sequences));
            let texts: Vec<Text<'_>> = group.iter().map(|sequence| self.text(sequence)).collect();
            let mut sums = vec![Vec::new(); texts.len()];
            let mut add = |text: usize, state: &[f32]| {
                sums[text].resize(state.len(), 0.0);
                sums[text].iter_mut().zip(state).for_each(|(sum, value)| *sum += value);
            };
            if self.is_bidirectional {
                self.network.run_bidirectional(&texts, &mut add)?;
            } else {
                self.network.run_causal(&texts, &mut add)?;
            }
            for (sum, text) in sums.iter_mut().zip(&texts) {
                sum.iter_mut().for_each(|value| *value /= text.outputs.len() as f32);
            }
            states.extend(sums);
            sequences = rest;
        }
        Ok(states)
    }

    /// How many of the first sequences go to the network together.
    fn group_len(&self, sequences: &[Sequence]) -> usize {
        let limits = self.network.capacity;
        let (enough, room) = if self.is_bidirectional {
            (self.run_tokens, limits.batch)
        } else {
            (self.run_tokens * DECODER_RUNS, limits.context)
        };
        let mut tokens = 0;
        let joins = |sequence: &&Sequence| {
            let was_short = tokens < enough;
            tokens += sequence.tokens.len();
            was_short && tokens <= room
        };
        sequences.iter().take(limits.sequences).take_while(joins).count().max(1)
    }

    fn text<'s>(&self, Sequence { tokens, second }: &'s Sequence) -> Text<'s> {
        let outputs = match self.pooling {
            Pooling::Mean => 0..tokens.len(),
            Pooling::First => 0..1,
            Pooling::Rank if self.is_bidirectional => 0..1,
            _ => tokens.len() - 1..tokens.len(),
        };
        Text { tokens, second: *second, outputs }
    }
}
