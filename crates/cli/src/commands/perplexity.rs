//! `brisq perplexity`, by llama.cpp's method: the text is cut into chunks of one context, each is read from an empty
//! memory, and the second half of each is scored.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use brisq::{EncodeOptions, Input};

use crate::args::values::{self, Auto};
use crate::args::{EngineArgs, SourceArgs};
use crate::{console, text};

#[derive(clap::Args)]
pub(crate) struct Perplexity {
    /// The text to score; - is standard input
    #[arg(short, long)]
    file: PathBuf,
    /// The tokens in a chunk
    #[arg(short, long, value_name = "N", default_value = "512", value_parser = chunk_len)]
    ctx_size: usize,
    /// The most chunks to score; -1 means all
    #[arg(long, value_name = "N", default_value = "-1", value_parser = values::auto)]
    chunks: Auto,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

fn chunk_len(text: &str) -> Result<usize, String> {
    Some(values::count(text)?).filter(|&len| len >= 3).ok_or("it must be 3 or more, or no token is scored".into())
}

impl Perplexity {
    pub(crate) fn execute(self) -> Result<()> {
        let text = text::read(&self.file, text::CORPUS_LIMIT)?;
        let (path, len) = (self.source.path()?, self.ctx_size);
        let mut options = self.engine.options(Some(len))?;
        options.prefix_cache_bytes = 0;
        let mut model = brisq::Model::load_with(&path, &options)?;

        let mut tokens = model.tokenizer().encode(&text, EncodeOptions::new(true, false));
        let (file, count) = (self.file.display(), tokens.len());
        ensure!(
            count >= len,
            "{file}: its {count} tokens don't fill one chunk of {len}; use a longer text, or lower -c"
        );
        let bos = model.tokenizer().bos();
        let (mut evaluator, mut score) = (model.evaluator()?, Score::default());
        for (index, chunk) in tokens.chunks_exact_mut(len).take(self.chunks.unwrap_or(usize::MAX)).enumerate() {
            chunk[0] = bos.unwrap_or(chunk[0]);
            evaluator.truncate(0, 0)?;
            let input = Input::new(0, &chunk[..len - 1]).with_logits(len / 2..len - 1);
            evaluator.evaluate(&[input], |_, position, logits| score.add(surprise(logits, chunk[position + 1])))?;
            ensure!(
                score.sum.is_finite(),
                "{}: the model gave logits that are not numbers; the file may be damaged, so fetch it again",
                path.display()
            );
            console::print(&format!("[{}]{:.4},", index + 1, score.perplexity()))?;
        }
        console::print_line(format_args!(
            "\nFinal estimate: PPL = {:.4} +/- {:.5}",
            score.perplexity(),
            score.uncertainty()
        ))
    }
}

/// The negative logarithm of the token's probability.
fn surprise(logits: &[f32], token: u32) -> f64 {
    let highest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let total: f64 = logits.iter().map(|logit| f64::from((logit - highest).exp())).sum();
    total.ln() - logits.get(token as usize).map_or(f64::NAN, |logit| f64::from(logit - highest))
}

#[derive(Default)]
struct Score {
    count: f64,
    sum: f64,
    squares: f64,
}

impl Score {
    fn add(&mut self, surprise: f64) {
        self.count += 1.0;
        self.sum += surprise;
        self.squares += surprise * surprise;
    }

    fn perplexity(&self) -> f64 {
        (self.sum / self.count).exp()
    }

    /// The standard error of the mean surprise, carried over to the perplexity.
    fn uncertainty(&self) -> f64 {
        let variance = self.squares / self.count - (self.sum / self.count).powi(2);
        (variance.max(0.0) / (self.count - 1.0).max(1.0)).sqrt() * self.perplexity()
    }
}
