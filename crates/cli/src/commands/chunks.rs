//! llama.cpp's way through a text, for `perplexity` and `imatrix`: it is cut into chunks of one context, each is read
//! from an empty memory, and the second half of each is scored.

use std::ops::Range;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use brisq::{EncodeOptions, Input, Model, Reading};

use crate::args::values::{self, Auto};
use crate::console;

#[derive(clap::Args)]
pub(super) struct ChunkArgs {
    /// The tokens in a chunk
    #[arg(short, long, value_name = "N", default_value = "512", value_parser = chunk_len)]
    pub(super) ctx_size: usize,
    /// The most chunks to read; -1 means all
    #[arg(long, value_name = "N", default_value = "-1", value_parser = values::auto)]
    pub(super) chunks: Auto,
}

pub(super) const SHORTEST_CHUNK: usize = 3;

fn chunk_len(text: &str) -> Result<usize, String> {
    let len = Some(values::count(text)?).filter(|&len| len >= SHORTEST_CHUNK);
    len.ok_or(format!("it must be {SHORTEST_CHUNK} or more, or no token is scored"))
}

impl ChunkArgs {
    /// The tokens of whole chunks of `text`, after the `skipped` ones.
    pub(super) fn cut(
        &self,
        model: &Model,
        text: &str,
        file: &Path,
        skipped: usize,
        special: bool,
    ) -> Result<Vec<u32>> {
        let tokens = model.tokenizer().encode(text, EncodeOptions::new(true, special));
        let file = file.display();
        let count = tokens.len();
        let len = self.ctx_size;
        let after = if skipped == 0 { String::new() } else { format!(" after the first {skipped}") };
        ensure!(
            count / len > skipped,
            "{file}: its {count} tokens don't fill one chunk of {len}{after}; use a longer text, or lower -c"
        );
        Ok(tokens.chunks_exact(len).skip(skipped).take(self.chunks.unwrap_or(usize::MAX)).flatten().copied().collect())
    }
}

/// The positions in a chunk whose logits are scored.
pub(super) fn scored(chunk_len: usize) -> Range<usize> {
    chunk_len / 2..chunk_len - 1
}

/// One of the results of running a chunk.
pub(super) enum ChunkOutput<'a> {
    /// The logits that follow a position.
    Logits(usize, &'a [f32]),
    /// An inner value of the model, which the load options asked for.
    Probed(Reading<'a>),
}

/// Reads `tokens` from an empty memory. The first failure of `consume` ends the work after the batch at hand.
pub(super) fn read(
    model: &mut Model,
    tokens: &[u32],
    logits: Range<usize>,
    consume: impl FnMut(ChunkOutput<'_>) -> Result<()>,
) -> Result<()> {
    let mut tokens = tokens.to_vec();
    let batch = model.batch();
    tokens[0] = model.tokenizer().bos().unwrap_or(tokens[0]);
    let mut evaluator = model.evaluator()?;
    let state = std::cell::RefCell::new((consume, Ok(())));
    let show = |output: ChunkOutput<'_>| {
        if let (consume, outcome @ Ok(())) = &mut *state.borrow_mut() {
            *outcome = consume(output);
        }
    };
    for (start, part) in (0..).step_by(batch).zip(tokens.chunks(batch)) {
        let within = |position: usize| position.saturating_sub(start).min(part.len());
        let input = Input::new(0, part).with_logits(within(logits.start)..within(logits.end));
        let input = input.with_total_len(tokens.len());
        let visit = |_, position, logits: &[f32]| show(ChunkOutput::Logits(position, logits));
        evaluator.observe(&[input], visit, |reading| show(ChunkOutput::Probed(reading)))?;
        std::mem::replace(&mut state.borrow_mut().1, Ok(()))?;
    }
    Ok(())
}

/// Logits as the logarithms of probabilities.
pub(super) struct Prediction<'a> {
    pub(super) logits: &'a [f32],
    pub(super) highest: f32,
    /// What to take from a logit.
    pub(super) normalizer: f64,
}

impl<'a> Prediction<'a> {
    /// `model` is the file to blame.
    pub(super) fn new(logits: &'a [f32], model: &Path) -> Result<Self> {
        let highest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        let total: f64 = logits.iter().map(|logit| f64::from((logit - highest).exp())).sum();
        let normalizer = total.ln() + f64::from(highest);
        if !normalizer.is_finite() {
            brisq_tools::check_weights(&brisq_models::open_without_tokenizer(model)?)?;
            let model = model.display();
            bail!("{model}: the model gave logits that are not numbers; the file may be damaged, so fetch it again");
        }
        Ok(Self { logits, highest, normalizer })
    }

    /// The negative logarithm of the token's probability.
    pub(super) fn surprise(&self, token: u32) -> f64 {
        self.normalizer - self.logits.get(token as usize).map_or(f64::NEG_INFINITY, |&logit| logit.into())
    }
}

/// A running mean.
#[derive(Default)]
pub(super) struct Mean {
    count: f64,
    sum: f64,
    squares: f64,
}

impl Mean {
    pub(super) fn add(&mut self, value: f64) {
        self.count += 1.0;
        self.sum += value;
        self.squares += value * value;
    }

    /// The mean, and its standard error.
    pub(super) fn get(&self) -> (f64, f64) {
        let mean = self.sum / self.count;
        (mean, ((self.squares / self.count - mean * mean).max(0.0) / (self.count - 1.0).max(1.0)).sqrt())
    }

    /// The same, carried over to the exponential: of surprises, that is the perplexity.
    pub(super) fn exp(&self) -> (f64, f64) {
        let (mean, error) = self.get();
        (mean.exp(), error * mean.exp())
    }
}

pub(super) fn print_so_far(chunks: usize, surprise: &Mean) -> Result<()> {
    console::print(&format!("[{chunks}]{:.4},", surprise.exp().0))
}

pub(super) fn print_final(surprise: &Mean) -> Result<()> {
    let (perplexity, error) = surprise.exp();
    console::print_line(format_args!("\nFinal estimate: PPL = {perplexity:.4} +/- {error:.5}"))
}
