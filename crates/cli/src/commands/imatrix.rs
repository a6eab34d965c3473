//! `brisq imatrix`

use std::path::{Path, PathBuf};

use anyhow::Result;
use brisq::{Model, Probe};
use brisq_formats::Output;
use brisq_tools::ImatrixFormat;

use super::chunks::{self, ChunkArgs, ChunkOutput, Mean, Prediction};
use crate::args::values::{self, Auto};
use crate::args::{EngineArgs, SourceArgs};
use crate::interrupt::Interrupt;
use crate::{console, text};

/// Every matrix's input is held for a whole batch, which in a large model is 17 MB for each token.
const BATCH: usize = 128;

#[derive(clap::Args)]
pub(crate) struct Imatrix {
    /// The text to run the model on; - is standard input
    #[arg(short, long, required_unless_present = "in_file", conflicts_with = "show_statistics")]
    file: Option<PathBuf>,
    /// The file to write
    #[arg(short, long, visible_alias = "output-file", value_name = "FILE", default_value = "imatrix.gguf")]
    output: PathBuf,
    /// gguf, or dat for llama.cpp's old format
    #[arg(long, value_name = "FORMAT", default_value = "gguf")]
    output_format: ImatrixFormat,
    /// Importance matrices to add, in either format; with no text, they are only merged
    #[arg(long, value_name = "FILE,…", value_delimiter = ',')]
    in_file: Vec<PathBuf>,
    #[command(flatten)]
    chunks: ChunkArgs,
    /// The chunks to skip
    #[arg(long, visible_alias = "chunk", value_name = "N", default_value = "0", value_parser = values::count)]
    from_chunk: usize,
    /// Include the output matrix, or the embedding that serves as one
    #[arg(long)]
    process_output: bool,
    /// Read the spellings of control tokens in the text as those tokens
    #[arg(long)]
    parse_special: bool,
    /// Print no perplexity, which is a little faster
    #[arg(long)]
    no_ppl: bool,
    #[arg(long, hide = true, overrides_with = "no_ppl")]
    ppl: bool,
    /// Write the file after every N chunks too
    #[arg(long, alias = "ofreq", value_name = "N", default_value = "0", value_parser = values::auto)]
    output_frequency: Auto,
    /// Keep a copy after every N chunks, as FILE.at_N
    #[arg(long, value_name = "N", default_value = "0", value_parser = values::auto)]
    save_frequency: Auto,
    /// Describe the entries of --in-file, and write nothing
    #[arg(long)]
    show_statistics: bool,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

impl Imatrix {
    pub(crate) fn execute(self) -> Result<()> {
        let name = self.file.as_deref().map(|file| file.file_name().unwrap_or_default().to_string_lossy());
        let new = name.map(|name| Ok(brisq_tools::Imatrix::new(&name, self.chunks.ctx_size)));
        let mut sums = new.into_iter().chain(self.in_file.iter().map(brisq_tools::Imatrix::open));
        let mut imatrix = sums.next().expect("clap asks for a text or a file")?;
        sums.try_for_each(|more| imatrix.merge(more?))?;
        if self.show_statistics {
            return print_statistics(&imatrix);
        }
        match &self.file {
            Some(file) => self.collect(file, &mut imatrix)?,
            None => self.save(&imatrix, &self.output, &self.source.model)?,
        }
        console::print_line(self.output.display())
    }

    fn collect(&self, file: &Path, imatrix: &mut brisq_tools::Imatrix) -> Result<()> {
        console::outlast_reader();
        let text = text::read(file, text::CORPUS_LIMIT)?;
        let path = self.source.path()?;
        let len = self.chunks.ctx_size;
        let inputs = self.engine.inputs(&path, self.in_file.iter().map(PathBuf::as_path).chain([file]))?;
        Output::check(&self.output, &inputs)?;
        let mut options = self.engine.options(Some(len))?;
        options.probe = Some(Probe::MatrixInputs);
        options.prefix_cache_bytes = 0;
        options.batch = options.batch.or(Some(BATCH));
        let mut model = Model::load_with(&path, &options)?;
        let tokens = self.chunks.cut(&model, &text, file, self.from_chunk, self.parse_special)?;
        brisq_tools::check_weights(&brisq_models::open_without_tokenizer(&path)?)?;

        let scored = if self.no_ppl { 0..0 } else { chunks::scored(len) };
        let logits = if self.process_output { 0..len } else { scored.clone() };
        let mut surprise = Mean::default();
        let bar = console::Progress::of("chunks");
        for (done, chunk) in (1..).zip(tokens.chunks(len)) {
            chunks::read(&mut model, chunk, logits.clone(), |output| {
                match output {
                    ChunkOutput::Logits(position, logits) if scored.contains(&position) => {
                        surprise.add(Prediction::new(logits, &path)?.surprise(chunk[position + 1]));
                    }
                    ChunkOutput::Probed(reading) if reading.name.starts_with("blk.") || self.process_output => {
                        imatrix.add(reading)?;
                    }
                    _ => {}
                }
                Ok(())
            })?;
            if self.no_ppl {
                bar.show("Reading", done as u64, (tokens.len() / len) as u64);
            } else {
                chunks::print_so_far(done, &surprise)?;
            }
            let is_due = |frequency: Auto| frequency.is_some_and(|frequency| usize::is_multiple_of(done, frequency));
            if is_due(self.save_frequency) {
                self.save(imatrix, &self.output.with_added_extension(format!("at_{done}")), &inputs)?;
            }
            if is_due(self.output_frequency) || done == tokens.len() / len {
                self.save(imatrix, &self.output, &inputs)?;
            }
        }
        if self.no_ppl { Ok(()) } else { chunks::print_final(&surprise) }
    }

    fn save(&self, imatrix: &brisq_tools::Imatrix, path: &Path, inputs: &[PathBuf]) -> Result<()> {
        let interrupt = Interrupt::catch_while_writing();
        Output::check(path, inputs)?;
        imatrix.save(path, self.output_format)?;
        anyhow::ensure!(!interrupt.happened(), crate::interrupt::Stopped(format!("{} is complete", path.display())));
        Ok(())
    }
}

fn print_statistics(imatrix: &brisq_tools::Imatrix) -> Result<()> {
    console::print_line(format_args!(
        "{:40} {:>10} {:>8} {:>12} {:>12} {:>12}",
        "matrix", "tokens", "columns", "least", "mean", "greatest"
    ))?;
    imatrix.entries().try_for_each(|(name, tokens, squares)| {
        let (least, greatest) = squares.iter().fold((f32::MAX, 0.0_f32), |(low, high), &x| (low.min(x), high.max(x)));
        let columns = squares.len();
        let mean = squares.iter().sum::<f32>() / squares.len() as f32;
        console::print_line(format_args!(
            "{name:40} {tokens:10} {columns:8} {least:12.3e} {mean:12.3e} {greatest:12.3e}"
        ))
    })
}
