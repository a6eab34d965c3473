//! DRY ("don't repeat yourself", by Philipp Emanuel Weidmann) lowers the logit of each token that would lengthen a
//! repeat.
//!
//! If the last `n` tokens also stand earlier in the window, the token that followed them there loses
//! `multiplier × base^(n − allowed length)`, for its greatest such `n` from the allowed length up. A repeat reaches
//! back no further than the last *sequence breaker*, and a token that contains a breaker loses nothing.
//!
//! A step takes time in proportion to the window. Each token's text is searched for breakers when it enters it.

use std::collections::BTreeMap;

use super::{Candidates, Filter, History, Sampling, Settings};
use crate::Result;
use brisq_runtime::ensure;

const DEFAULT_BREAKERS: [&str; 4] = ["\n", ":", "\"", "*"];
const MAX_BREAKERS: usize = 64;
/// Only this much of a longer breaker is looked for.
const MAX_BREAKER_BYTES: usize = 40;

struct Dry {
    multiplier: f32,
    base: f32,
    allowed_length: usize,
    last_n: usize,
    breakers: Breakers,
}

pub(super) fn build(options: &mut Sampling, _model: &Settings) -> Result<Option<Box<dyn Filter>>> {
    let multiplier = *options.dry_multiplier.get_or_insert(0.0);
    let base = *options.dry_base.get_or_insert(1.75);
    let allowed_length = *options.dry_allowed_length.get_or_insert(2);
    let last_n = *options.dry_penalty_last_n.get_or_insert(64);
    let breakers = options.dry_sequence_breakers.get_or_insert_with(|| DEFAULT_BREAKERS.map(String::from).into());
    ensure!(multiplier.is_finite(), "DRY's multiplier must be a finite number, not {multiplier}");
    ensure!(base.is_finite() && base >= 1.0, "DRY's base must be 1 or more, not {base}");
    let breakers = Breakers::new(breakers)?;
    if multiplier == 0.0 || last_n == 0 {
        return Ok(None);
    }
    Ok(Some(Box::new(Dry { multiplier, base, allowed_length, last_n, breakers })))
}

impl Filter for Dry {
    fn apply(&mut self, candidates: &mut Candidates<'_>, history: History<'_>) -> Result<()> {
        let start = history.tokens.len().saturating_sub(self.last_n);
        let unbroken = self.breakers.tokens_since_last(history, start);
        if unbroken < self.allowed_length {
            return Ok(());
        }
        let window = &history.tokens[start..];
        let mut longest = BTreeMap::new();
        for (distance, length) in repeat_lengths(window).into_iter().enumerate().skip(1) {
            if length >= self.allowed_length {
                let so_far = longest.entry(window[window.len() - distance]).or_insert(0);
                *so_far = length.min(unbroken).max(*so_far);
            }
        }
        longest.retain(|&token, _| !self.breakers.occur_in(&history.vocabulary.token_bytes(token)));
        candidates.adjust(&Vec::from_iter(longest), |logit, length| {
            let penalty = self.multiplier * self.base.powf((length - self.allowed_length) as f32);
            // The logit stays finite, since a grammar may allow no other token.
            (logit - penalty).max(f32::MIN)
        })
    }
}

/// For each distance from 1 up, how many of the last tokens equal the token that far before them.
///
/// This is Gusfield's Z algorithm, run from the end.
fn repeat_lengths(tokens: &[u32]) -> Vec<usize> {
    let from_end = |index: usize| tokens[tokens.len() - 1 - index];
    let mut lengths = vec![0; tokens.len()];
    // The match that reaches furthest back. What lies within it is known from a shorter distance.
    let mut known = 0..0;
    for distance in 1..tokens.len() {
        let mut length = 0;
        if known.contains(&distance) {
            length = lengths[distance - known.start].min(known.end - distance);
        }
        while distance + length < tokens.len() && from_end(length) == from_end(distance + length) {
            length += 1;
        }
        lengths[distance] = length;
        if distance + length > known.end {
            known = distance..distance + length;
        }
    }
    lengths
}

/// Finds sequence breakers in the history's text, so it doesn't matter how they are split into tokens.
#[derive(Default)]
struct Breakers {
    texts: Vec<Vec<u8>>,
    /// How many tokens of the history have been searched or passed over.
    searched: usize,
    /// The end of their text, in which a breaker may have begun.
    tail: Vec<u8>,
    /// The place of the token after the last breaker.
    after_last: usize,
}

impl Breakers {
    fn new(texts: &[String]) -> Result<Self> {
        let texts = texts.iter().filter(|text| !text.is_empty());
        let mut texts: Vec<Vec<u8>> = texts.map(|text| text.bytes().take(MAX_BREAKER_BYTES).collect()).collect();
        texts.sort_unstable();
        texts.dedup();
        ensure!(texts.len() <= MAX_BREAKERS, "DRY takes {MAX_BREAKERS} sequence breakers at most, not {}", texts.len());
        Ok(Self { texts, ..Self::default() })
    }

    /// How many tokens from `start` on come after the last breaker.
    fn tokens_since_last(&mut self, history: History<'_>, start: usize) -> usize {
        for place in self.searched.max(start)..history.tokens.len() {
            let known = self.tail.len();
            self.tail.extend_from_slice(&history.vocabulary.token_bytes(history.tokens[place]));
            if self.one_ends_after(&self.tail, known) {
                self.after_last = place + 1;
            }
            self.tail.drain(..self.tail.len().saturating_sub(MAX_BREAKER_BYTES));
        }
        self.searched = history.tokens.len();
        history.tokens.len() - self.after_last.max(start)
    }

    fn occur_in(&self, text: &[u8]) -> bool {
        self.one_ends_after(text, 0)
    }

    /// Whether a breaker ends after the first `known` bytes of `text`.
    fn one_ends_after(&self, text: &[u8], known: usize) -> bool {
        (known..text.len()).any(|last| self.texts.iter().any(|breaker| text[..=last].ends_with(breaker)))
    }
}
