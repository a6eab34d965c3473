//! `brisq cvector-generator`

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use brisq_formats::Output;
use brisq_tools::{ControlOptions, Method};

use crate::args::{EngineArgs, SourceArgs, values};
use crate::interrupt::Interrupt;
use crate::{console, text};

#[derive(clap::Args)]
pub(crate) struct CvectorGenerator {
    /// Prompts that show what to steer towards, one on each line; \n stands for a line break
    #[arg(long, value_name = "FILE")]
    positive_file: PathBuf,
    /// Their opposites, in the same order
    #[arg(long, value_name = "FILE")]
    negative_file: PathBuf,
    /// The file to write
    #[arg(short, long, visible_alias = "output-file", value_name = "FILE", default_value = "control_vector.gguf")]
    output: PathBuf,
    /// pca for the principal component of the differences, or mean
    #[arg(long, default_value = "pca")]
    method: Method,
    /// The most iterations of PCA
    #[arg(long, value_name = "N", default_value = "1000", value_parser = values::positive)]
    pca_iter: usize,
    /// These two change no result: PCA has no batches, and the context is what the prompts need.
    #[arg(long, hide = true)]
    pca_batch: Option<String>,
    #[arg(short, long, hide = true)]
    ctx_size: Option<String>,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

impl CvectorGenerator {
    pub(crate) fn execute(self) -> Result<()> {
        let files = [&self.positive_file, &self.negative_file].map(PathBuf::as_path);
        let positive = prompts(files[0])?;
        let negative = prompts(files[1])?;
        ensure!(
            positive.len() == negative.len(),
            "{} has {} prompts, and {} has {}; give each prompt its opposite",
            files[0].display(),
            positive.len(),
            files[1].display(),
            negative.len()
        );
        let pairs: Vec<_> = positive.into_iter().zip(negative).collect();
        let model = self.source.path()?;
        Output::check(&self.output, self.engine.inputs(&model, files)?)?;
        let mut options = ControlOptions::default();
        options.method = self.method;
        options.iterations = self.pca_iter;
        options.load = self.engine.options(None)?;

        let interrupt = Interrupt::catch_while_writing();
        let bar = console::Progress::of("pairs");
        brisq_tools::control_vector(model, &pairs, &self.output, &options, |done| {
            bar.show("Reading", done as u64, pairs.len() as u64);
            if interrupt.happened() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        drop(bar);
        console::print_line(self.output.display())
    }
}

/// A file's lines, but for blank ones.
fn prompts(file: &Path) -> Result<Vec<String>> {
    let text = text::read(file, text::PROMPT_LIMIT)?;
    let name = file.display();
    let lines = (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty());
    let prompt = |(number, line)| text::unescape(line).with_context(|| format!("{name}: line {number}"));
    let prompts = lines.map(prompt).collect::<Result<Vec<_>>>()?;
    ensure!(!prompts.is_empty(), "{name}: it has no prompts; write one on each line");
    Ok(prompts)
}
