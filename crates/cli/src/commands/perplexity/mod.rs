//! `brisq perplexity`

mod divergence;
mod logits_file;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use brisq::{KvType, LoadOptions, Model};
use brisq_formats::Output;

use self::divergence::Divergence;
use self::logits_file::{Expectation, MAGIC, Reader};
use super::chunks::{self, ChunkArgs, ChunkOutput, Mean, Prediction};
use crate::args::{EngineArgs, SourceArgs, WrongUsage};
use crate::interrupt::Interrupt;
use crate::{console, text};

#[derive(clap::Args)]
pub(crate) struct Perplexity {
    /// The text to score; - is standard input
    #[arg(short, long, required_unless_present = "kl_divergence")]
    file: Option<PathBuf>,
    #[command(flatten)]
    chunks: ChunkArgs,
    /// A model to compare with; or a new file to save the logits in, or with --kl-divergence to read them from
    #[arg(long, visible_alias = "save-all-logits", value_name = "PATH")]
    kl_divergence_base: Option<PathBuf>,
    /// Compare with the saved logits, on the text and in the chunks that they were saved for
    #[arg(long, requires = "kl_divergence_base")]
    kl_divergence: bool,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

impl Perplexity {
    pub(crate) fn execute(self) -> Result<()> {
        let base = self.kl_divergence_base.as_deref();
        let base_model = base.filter(|base| is_model(base));
        if let (Some(saved), None, true) = (base, base_model, self.kl_divergence) {
            return self.compare_with_saved(saved);
        }
        let file = self.file.as_deref().ok_or_else(|| WrongUsage("no text is given; add -f FILE".into()))?;
        let text = text::read(file, text::CORPUS_LIMIT)?;
        let path = self.source.path()?;
        let options = self.options(self.chunks.ctx_size)?;
        let output = base.filter(|_| base_model.is_none());
        let inputs = if output.is_some() { self.engine.inputs(&path, [file])? } else { Vec::new() };
        if let Some(output) = output {
            Output::check(output, &inputs)?;
            // Forgetting --kl-divergence would otherwise replace the base's logits with those of the model to compare.
            ensure!(
                !output.metadata().is_ok_and(|existing| existing.len() > 0),
                "{} exists; add --kl-divergence to compare with it, or delete it to save logits there",
                output.display()
            );
            console::outlast_reader();
        }
        let mut model = Model::load_with(&path, &options)?;
        let tokens = self.chunks.cut(&model, &text, file, 0, false)?;
        if let Some(base) = base_model {
            return self.compare_with_model(&mut model, &path, base, options, &tokens);
        }

        let len = self.chunks.ctx_size;
        let interrupt = output.map(|_| Interrupt::catch_while_writing());
        let mut saved = output.map(|output| Output::create(output, &inputs)).transpose()?;
        saved.iter_mut().try_for_each(|saved| saved.write(&logits_file::header(len, model.vocab_size(), &tokens)))?;
        let mut surprise = Mean::default();
        for (index, chunk) in tokens.chunks(len).enumerate() {
            predict(&mut model, &path, chunk, |prediction, next| {
                interrupt.iter().try_for_each(Interrupt::proceed)?;
                surprise.add(prediction.surprise(next));
                Ok(saved.iter_mut().try_for_each(|saved| saved.write(&Expectation::of(prediction, next).bytes))?)
            })?;
            chunks::print_so_far(index + 1, &surprise)?;
        }
        saved.map(Output::finish).transpose()?;
        chunks::print_final(&surprise)
    }

    fn options(&self, context: usize) -> Result<LoadOptions> {
        let mut options = self.engine.options(Some(context))?;
        options.prefix_cache_bytes = 0;
        Ok(options)
    }

    fn compare_with_saved(&self, saved: &Path) -> Result<()> {
        let (mut reader, tokens) = Reader::open(saved)?;
        let path = self.source.path()?;
        let mut model = Model::load_with(&path, &self.options(reader.chunk_len)?)?;
        check_vocabulary(saved, reader.vocab_size, &model)?;
        let mut divergence = Divergence::default();
        for chunk in tokens.chunks(reader.chunk_len).take(self.chunks.chunks.unwrap_or(usize::MAX)) {
            predict(&mut model, &path, chunk, |prediction, next| {
                reader.next(next).map(|expected| divergence.add(prediction, &expected, next))
            })?;
            divergence.print_so_far()?;
        }
        divergence.print_final()
    }

    fn compare_with_model(
        &self,
        model: &mut Model,
        path: &Path,
        base_path: &Path,
        mut options: LoadOptions,
        tokens: &[u32],
    ) -> Result<()> {
        // So that adapters and a quantized cache can be what is measured.
        options.adapters = Vec::new();
        options.key_type = KvType::F16;
        options.value_type = KvType::F16;
        let mut base = Model::load_with(base_path, &options)?;
        check_vocabulary(base_path, base.vocab_size(), model)?;
        let agrees = |&token: &u32| base.tokenizer().token_bytes(token) == model.tokenizer().token_bytes(token);
        ensure!(tokens.iter().all(agrees), "{}: its tokens are not the model's; {SAME_MODEL}", base_path.display());
        let mut divergence = Divergence::default();
        for chunk in tokens.chunks(self.chunks.ctx_size) {
            let mut expected = std::collections::VecDeque::new();
            predict(&mut base, base_path, chunk, |prediction, next| {
                expected.push_back(Expectation::of(prediction, next));
                Ok(())
            })?;
            predict(model, path, chunk, |prediction, next| {
                if let Some(expected) = expected.pop_front() {
                    divergence.add(prediction, &expected, next);
                }
                Ok(())
            })?;
            divergence.print_so_far()?;
        }
        divergence.print_final()
    }
}

const SAME_MODEL: &str = "compare two forms of one model";

/// A damaged or misspelled model counts too, so that logits are never saved in its place.
fn is_model(path: &Path) -> bool {
    let is_named_so = path.extension().is_some_and(|extension| extension == "gguf" || extension == "safetensors");
    path.is_dir() || logits_file::starts_with(path, b"GGUF") || is_named_so && !logits_file::starts_with(path, MAGIC)
}

fn check_vocabulary(base: &Path, size: usize, model: &Model) -> Result<()> {
    let base = base.display();
    let own = model.vocab_size();
    ensure!(size == own, "{base}: it has a vocabulary of {size} tokens, and the model {own}; {SAME_MODEL}");
    Ok(())
}

/// `visit` gets each scored position's prediction, and the token that really follows.
fn predict(
    model: &mut Model,
    path: &Path,
    chunk: &[u32],
    mut visit: impl FnMut(&Prediction<'_>, u32) -> Result<()>,
) -> Result<()> {
    chunks::read(model, &chunk[..chunk.len() - 1], chunks::scored(chunk.len()), |output| match output {
        ChunkOutput::Logits(position, logits) => visit(&Prediction::new(logits, path)?, chunk[position + 1]),
        ChunkOutput::Probed(_) => Ok(()),
    })
}
