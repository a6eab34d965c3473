//! The log-probabilities that a request can ask for beside each token.

use super::{Scratch, select};
use crate::Result;

/// A token, and the natural logarithm of its probability before any sampling option was applied.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Logprob {
    /// The token.
    pub token: u32,
    /// The logarithm.
    pub logprob: f32,
}

impl Scratch {
    /// The log-probability of `token`, and the `count` likeliest tokens.
    pub(crate) fn logprobs(&mut self, logits: &[f32], token: u32, count: usize) -> Result<(f32, Vec<Logprob>)> {
        select::top(logits, count.max(1), &mut self.candidates)?;
        let highest = self.candidates.first().map_or(0.0, |best| best.logit);
        let log_mass = select::mass(logits.iter().copied(), highest).ln() as f32;
        let logprob = |token: u32| logits[token as usize] - highest - log_mass;
        let likeliest = self.candidates.iter().take(count).map(|candidate| candidate.token);
        let top = likeliest.map(|token| Logprob { token, logprob: logprob(token) });
        Ok((logprob(token), top.collect()))
    }
}
