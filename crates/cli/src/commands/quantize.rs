//! `brisq quantize`

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use brisq_tools::{FileType, QuantizeOptions, parse_tensor_type};

use super::writing;
use crate::args::WrongUsage;
use crate::args::values::{self, Auto};

#[derive(clap::Args)]
#[command(override_usage = "brisq quantize [OPTIONS] <INPUT> [OUTPUT] <TYPE> [THREADS]", after_help = types())]
pub(crate) struct Quantize {
    /// A GGUF file or a Hugging Face folder
    input: PathBuf,
    /// The file to write [default: ggml-model-TYPE.gguf beside the input], the type, and the threads
    #[arg(value_name = "TYPE", required = true, num_args = 1..=3)]
    rest: Vec<OsString>,
    /// Accept tensors that are quantized already, although rounding twice costs quality
    #[arg(long)]
    allow_requantize: bool,
    /// Give the output matrix and the embedding the same type as the other matrices
    #[arg(long)]
    pure: bool,
    /// Keep output.weight as it is
    #[arg(long)]
    leave_output_tensor: bool,
    /// The type of the output matrix
    #[arg(long, value_name = "TYPE")]
    output_tensor_type: Option<String>,
    /// The type of the embedding
    #[arg(long, value_name = "TYPE")]
    token_embedding_type: Option<String>,
    /// Threads; -1 means one for each core
    #[arg(short, long, value_name = "N", default_value = "-1", value_parser = values::auto)]
    threads: Auto,
}

fn types() -> String {
    format!("Types: {}", FileType::ALL.iter().map(|known| known.name()).collect::<Vec<_>>().join(", "))
}

impl Quantize {
    pub(crate) fn execute(self) -> Result<()> {
        let (output, file_type, options) = self.plan().map_err(|error| WrongUsage(error.to_string()))?;
        let model = brisq_models::open(&self.input)?;
        writing::write(&output, |listener| brisq_tools::quantize(&model, &output, file_type, &options, listener))
    }

    fn plan(&self) -> Result<(PathBuf, FileType, QuantizeOptions)> {
        let parse_type = |word: &OsString| word.to_string_lossy().parse::<FileType>();
        let (output, file_type, threads) = match &self.rest[..] {
            [file_type] => (None, file_type, None),
            [file_type, threads] if parse_type(file_type).is_ok() => (None, file_type, Some(threads)),
            [output, file_type] => (Some(output), file_type, None),
            [output, file_type, threads] => (Some(output), file_type, Some(threads)),
            _ => anyhow::bail!("there are too many arguments; write INPUT [OUTPUT] TYPE [THREADS]"),
        };
        let file_type = parse_type(file_type)?;
        let output =
            output.map_or_else(|| self.input.with_file_name(format!("ggml-model-{file_type}.gguf")), Into::into);
        let count = |word: &OsString| {
            values::auto(&word.to_string_lossy())
                .map_err(|reason| anyhow::anyhow!("{word:?} is no thread count: {reason}"))
        };

        let mut options = QuantizeOptions::default();
        options.threads = threads.map_or(Ok(self.threads), count)?.unwrap_or(0);
        options.allow_requantize = self.allow_requantize;
        options.pure = self.pure;
        options.leave_output_tensor = self.leave_output_tensor;
        options.output_tensor_type = self.output_tensor_type.as_deref().map(parse_tensor_type).transpose()?;
        options.token_embedding_type = self.token_embedding_type.as_deref().map(parse_tensor_type).transpose()?;
        Ok((output, file_type, options))
    }
}
