//! `brisq convert`

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use brisq_formats::Source;
use brisq_models::{GraphOptions, ImageLimits, Projector};
use brisq_tools::OutType;

use super::writing;
use crate::args::{SourceArgs, WrongUsage};

const PROJECTOR_PREFIX: &str = "mmproj-";
const PREDICTION_PREFIX: &str = "mtp-";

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
    /// Write only the projector for images [default: a vision model's goes beside it, as mmproj-FILE]
    #[arg(long, conflicts_with = "no_mmproj")]
    mmproj: bool,
    /// Write no projector
    #[arg(long)]
    no_mmproj: bool,
    /// Write only the prediction layer, for -md [default: it goes into the model's file]
    #[arg(long, conflicts_with_all = ["mmproj", "no_mtp"])]
    mtp: bool,
    /// Write no prediction layer
    #[arg(long, alias = "no-nextn")]
    no_mtp: bool,
    #[command(flatten)]
    source: SourceArgs,
}

impl Convert {
    pub(crate) fn execute(mut self) -> Result<()> {
        self.source.model.extend(self.folder.take());
        self.source.hf_repo = self.source.hf_repo.into_iter().map(|name| name.with_safetensors()).collect();
        let input = self.source.path()?;
        let model = if self.mmproj {
            checked(brisq_models::open_projector(&input)?)?
                .with_context(|| format!("{}: this model has no projector for images", input.display()))?
        } else {
            self.choose_layers(brisq_models::open_with_pre_tokenizer(&input, self.pre_tokenizer.as_deref())?)?
        };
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
        let prefix = if self.mmproj {
            PROJECTOR_PREFIX
        } else if self.mtp {
            PREDICTION_PREFIX
        } else {
            ""
        };
        let default = format!("{prefix}{}-{type_name}.gguf", name.trim_end_matches(".gguf"));
        let output = match self.outfile {
            None => default.into(),
            Some(folder) if folder.is_dir() => folder.join(default),
            Some(file) => with_type(&file, type_name),
        };
        let write = |source: &Source, output: &Path| {
            writing::write(output, |listener| brisq_tools::convert(source, output, self.outtype, listener))
        };
        write(&model, &output)?;
        if self.mmproj || self.no_mmproj || self.mtp {
            return Ok(());
        }
        let mut name = OsString::from(PROJECTOR_PREFIX);
        name.extend(output.file_name());
        let projector = brisq_models::open_own_projector(&model).and_then(checked);
        let projector = projector.inspect_err(|error| log::warn!("only the text model is written: {error}"));
        projector.iter().flatten().try_for_each(|projector| write(projector, &output.with_file_name(&name)))
    }

    /// Gives a folder's model with its prediction layer, without that, or that layer alone.
    fn choose_layers(&self, model: Source) -> Result<Source> {
        if !model.path().is_dir() && (self.mtp || self.no_mtp) {
            return Err(WrongUsage("--mtp and --no-mtp are for a Hugging Face folder, not a GGUF file".into()).into());
        }
        if self.no_mtp || !model.path().is_dir() {
            return Ok(model);
        }
        if !self.mtp {
            let warn = |error: &_| log::warn!("the prediction layer is left out: {error}");
            return Ok(with_prediction_layer(&model).inspect_err(warn).unwrap_or(model));
        }
        let mut layer = with_prediction_layer(&model)?;
        let path = model.path().display();
        ensure!(
            brisq_models::has_prediction_layer(&layer),
            "{path}: it has no prediction layer that can run; leave --mtp out"
        );
        brisq_models::keep_only_prediction_layer(&mut layer)?;
        Ok(layer)
    }
}

/// Adds the folder's prediction layer, if there is one, and checks that it runs.
fn with_prediction_layer(model: &Source) -> brisq_models::Result<Source> {
    let mut whole = model.clone();
    brisq_models::add_own_prediction_layer(&mut whole)?;
    let mut options = GraphOptions::default();
    options.prediction = brisq_models::has_prediction_layer(&whole);
    brisq_models::build(&whole, &options)?;
    Ok(whole)
}

/// Gives a projector back, once it is known to be one that runs.
fn checked(source: Option<Source>) -> brisq_models::Result<Option<Source>> {
    source.clone().map(|source| Projector::new(source, ImageLimits::default())).transpose()?;
    Ok(source)
}

fn with_type(file: &Path, type_name: &str) -> PathBuf {
    let fill = |text: &str| text.replace("{ftype}", &type_name.to_lowercase()).replace("{FTYPE}", type_name).into();
    file.to_str().map_or_else(|| file.into(), fill)
}
