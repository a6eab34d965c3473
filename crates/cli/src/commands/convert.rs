//! `brisq convert`

use std::path::{Path, PathBuf};

use anyhow::Result;
use brisq_tools::OutType;

use super::writing;
use crate::args::SourceArgs;

#[derive(clap::Args)]
pub(crate) struct Convert {
    /// A Hugging Face folder, as for -m
    #[arg(conflicts_with_all = ["model", "hf_repo"])]
    folder: Option<PathBuf>,
    /// The type of the matrices: f32, f16, bf16, q8_0, or auto for the 16-bit type that suits them
    #[arg(long, value_name = "TYPE", default_value = "auto")]
    outtype: OutType,
    /// The file or folder to write to; {ftype} stands for the type [default: NAME-TYPE.gguf]
    #[arg(short, long, value_name = "PATH")]
    outfile: Option<PathBuf>,
    /// Name this pre-tokenizer in the file, in place of the model's own
    #[arg(long, value_name = "NAME")]
    pre_tokenizer: Option<String>,
    #[command(flatten)]
    source: SourceArgs,
}

impl Convert {
    pub(crate) fn execute(mut self) -> Result<()> {
        self.source.model.extend(self.folder);
        self.source.hf_repo = self.source.hf_repo.into_iter().map(|name| name.with_safetensors()).collect();
        let input = self.source.path()?;
        let model = brisq_models::open_with_pre_tokenizer(&input, self.pre_tokenizer.as_deref())?;
        if self.pre_tokenizer.is_some() {
            // A wrong name would otherwise show only when the file is run.
            let mut options = brisq::LoadOptions::default();
            options.pre_tokenizer = self.pre_tokenizer;
            brisq::Tokenizer::open(&input, &options)?;
        }
        let type_name = self.outtype.resolve(&model).name();

        let named = self.source.hf_repo.last().map(|name| name.repo().into());
        let named: PathBuf = named.or_else(|| std::path::absolute(&input).ok()).unwrap_or_default();
        let name = named.file_name().map_or("model".into(), |name| name.to_string_lossy());
        let default = format!("{}-{type_name}.gguf", name.trim_end_matches(".gguf"));
        let output = match self.outfile {
            None => default.into(),
            Some(folder) if folder.is_dir() => folder.join(default),
            Some(file) => with_type(&file, type_name),
        };
        writing::write(&output, |listener| brisq_tools::convert(&model, &output, self.outtype, listener))
    }
}

fn with_type(file: &Path, type_name: &str) -> PathBuf {
    let fill = |text: &str| text.replace("{ftype}", &type_name.to_lowercase()).replace("{FTYPE}", type_name).into();
    file.to_str().map_or_else(|| file.into(), fill)
}
