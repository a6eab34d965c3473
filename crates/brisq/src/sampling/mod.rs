//! From logits to the next token.

mod random;
mod select;
mod settings;
#[cfg(test)]
mod tests;

use random::Random;
use select::Candidate;
pub use settings::Sampling;
pub(crate) use settings::Settings;

use crate::Result;
use crate::error::ensure;

/// A token, and the natural logarithm of its probability before any sampling option was applied.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Logprob {
    /// The token.
    pub token: u32,
    /// The logarithm.
    pub logprob: f32,
}

/// Buffers that all of a model's samplers share.
#[derive(Default)]
pub(crate) struct Scratch {
    logits: Vec<f32>,
    recent: Vec<u32>,
    candidates: Vec<Candidate>,
}

/// Bans tokens by setting their logits to minus infinity.
type Mask<'a> = &'a mut dyn FnMut(&mut [f32]) -> Result<()>;

/// One request's choices. Each token takes one random number, so the choices depend on the logits alone.
pub(crate) struct Sampler {
    settings: Settings,
    bias: Vec<(u32, f32)>,
    random: Random,
}

impl Sampler {
    pub(crate) fn new(defaults: Settings, options: &Sampling, vocab_size: usize, endings: &[u32]) -> Result<Self> {
        for &(token, bias) in &options.logit_bias {
            ensure!((token as usize) < vocab_size, "the logit bias names token {token}, of only {vocab_size}");
            ensure!(bias < f32::INFINITY, "the logit bias of token {token} must be finite or -inf, not {bias}");
        }
        let banned = endings.iter().filter(|&&token| options.ignore_eos && (token as usize) < vocab_size);
        let bias = options.logit_bias.iter().copied().chain(banned.map(|&token| (token, f32::NEG_INFINITY))).collect();
        Ok(Self { settings: defaults.with(options)?, bias, random: Random::new(options.seed) })
    }

    /// Never chooses these tokens.
    pub(crate) fn without(mut self, tokens: &[u32]) -> Self {
        self.bias.extend(tokens.iter().map(|&token| (token, f32::NEG_INFINITY)));
        self
    }

    /// Chooses the token after `history`, among those that `mask` leaves.
    pub(crate) fn sample(
        &mut self,
        logits: &[f32],
        history: &[u32],
        mask: Option<Mask<'_>>,
        scratch: &mut Scratch,
    ) -> Result<u32> {
        let logits = if mask.is_some() || !self.bias.is_empty() || self.settings.penalizes() {
            logits.clone_into(&mut scratch.logits);
            self.adjust(&mut scratch.logits, history, &mut scratch.recent);
            mask.map_or(Ok(()), |mask| mask(&mut scratch.logits))?;
            &scratch.logits
        } else {
            logits
        };
        self.shortlist(logits, &mut scratch.candidates)?;
        Ok(self.draw(&scratch.candidates))
    }

    fn adjust(&self, logits: &mut [f32], history: &[u32], recent: &mut Vec<u32>) {
        let mut change = |token: u32, new: &dyn Fn(f32) -> f32| {
            if let Some(logit) = logits.get_mut(token as usize).filter(|logit| logit.is_finite()) {
                *logit = new(*logit).min(f32::MAX);
            }
        };
        for &(token, bias) in &self.bias {
            change(token, &|logit| logit + bias);
        }
        if self.settings.penalizes() {
            let Settings { repeat_penalty, presence_penalty, frequency_penalty, repeat_last_n, .. } = self.settings;
            history[history.len().saturating_sub(repeat_last_n)..].clone_into(recent);
            recent.sort_unstable();
            for run in recent.chunk_by(u32::eq) {
                let cost = run.len() as f32 * frequency_penalty + presence_penalty;
                change(
                    run[0],
                    &|logit| if logit > 0.0 { logit / repeat_penalty } else { logit * repeat_penalty } - cost,
                );
            }
        }
    }

    /// Leaves in `kept` what passes top-k, top-p and min-p: at least one token.
    fn shortlist(&self, logits: &[f32], kept: &mut Vec<Candidate>) -> Result<()> {
        let Settings { temperature, top_k, top_p, min_p, .. } = self.settings;
        let keeps_all = temperature > 0.0 && (top_k == 0 || top_k >= logits.len());
        select::top(logits, if keeps_all || temperature == 0.0 { 1 } else { top_k }, kept)?;
        ensure!(!kept.is_empty(), "every token is banned; loosen the logit bias, ignore-eos or the constraint");
        let highest = kept[0].logit;
        let mut floor = (highest + min_p.ln()).max(f32::MIN);
        let nucleus = (top_p < 1.0).then(|| {
            if !keeps_all {
                return select::mass(kept.iter().map(|candidate| candidate.logit), highest) * f64::from(top_p);
            }
            let mass = select::mass(logits.iter().copied(), highest);
            // Tokens this unlikely add up to less than top-p leaves out, so they needn't be sorted.
            floor = floor.max(highest + (mass * f64::from(1.0 - top_p) / logits.len() as f64).ln() as f32);
            mass * f64::from(top_p)
        });
        if keeps_all {
            kept.clear();
            let all = (0..).zip(logits).map(|(token, &logit)| Candidate { token, logit });
            kept.extend(all.filter(|candidate| candidate.logit >= floor));
        }
        kept.retain(|candidate| candidate.logit >= floor);
        if let Some(nucleus) = nucleus {
            kept.sort_unstable_by(select::best_first);
            let last = reaching(kept, nucleus, |logit| (logit - highest).exp());
            kept.truncate(last + 1);
        }
        Ok(())
    }

    fn draw(&mut self, candidates: &[Candidate]) -> u32 {
        let fraction = self.random.fraction();
        if let [only] = candidates {
            return only.token;
        }
        let highest = candidates.iter().map(|candidate| candidate.logit).fold(f32::MIN, f32::max);
        let weight = |logit: f32| ((logit - highest) / self.settings.temperature).exp();
        let total: f64 = candidates.iter().map(|candidate| f64::from(weight(candidate.logit))).sum();
        candidates[reaching(candidates, (1.0 - fraction) * total, weight)].token
    }
}

/// The place at which the sum of the weights reaches `goal`, or the last place.
fn reaching(candidates: &[Candidate], goal: f64, weight: impl Fn(f32) -> f32) -> usize {
    let mut sum = 0.0;
    let reaches = |candidate: &Candidate| {
        sum += f64::from(weight(candidate.logit));
        sum >= goal
    };
    candidates.iter().position(reaches).unwrap_or(candidates.len() - 1)
}

impl Scratch {
    /// The token with the highest logit, unless all are banned.
    pub(crate) fn likeliest(&mut self, logits: &[f32]) -> Result<Option<u32>> {
        select::top(logits, 1, &mut self.candidates)?;
        Ok(self.candidates.first().map(|best| best.token))
    }

    /// The log-probability of `token`, and the `count` likeliest tokens.
    pub(crate) fn logprobs(&mut self, logits: &[f32], token: u32, count: usize) -> Result<(f32, Vec<Logprob>)> {
        select::top(logits, count.max(1), &mut self.candidates)?;
        let highest = self.candidates.first().map_or(0.0, |best| best.logit);
        let log_mass = select::mass(logits.iter().copied(), highest).ln() as f32;
        let logprob = |token: u32| logits[token as usize] - highest - log_mass;
        let top = self
            .candidates
            .iter()
            .take(count)
            .map(|&Candidate { token, .. }| Logprob { token, logprob: logprob(token) });
        Ok((logprob(token), top.collect()))
    }
}
