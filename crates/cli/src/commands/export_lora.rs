//! `brisq export-lora`

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::writing;
use crate::args::values::{self, Auto};
use crate::args::{LoraArgs, SourceArgs, WrongUsage};

#[derive(clap::Args)]
pub(crate) struct ExportLora {
    /// The file to write
    #[arg(
        short,
        long,
        visible_alias = "output-file",
        value_name = "FILE",
        default_value = "ggml-lora-merged-f16.gguf"
    )]
    output: PathBuf,
    /// Threads; -1 means one for each core
    #[arg(short, long, value_name = "N", default_value = "-1", value_parser = values::auto)]
    threads: Auto,
    #[command(flatten)]
    loras: LoraArgs,
    #[command(flatten)]
    source: SourceArgs,
}

impl ExportLora {
    pub(crate) fn execute(self) -> Result<()> {
        let loras: Vec<_> = self.loras.scaled().map(|(path, scale)| (path.clone(), scale)).collect();
        ensure!(!loras.is_empty(), WrongUsage("no adapter is given; add --lora PATH".into()));
        let model = brisq_models::open(self.source.path()?)?;
        let threads = self.threads.unwrap_or(0);
        writing::write(&self.output, |listener| {
            brisq_tools::export_lora(&model, &loras, &self.output, threads, listener)
        })
    }
}
