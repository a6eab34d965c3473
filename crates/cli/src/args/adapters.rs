//! LoRA adapters and control vectors.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use brisq::Adapter;

use super::{WrongUsage, values};

#[derive(clap::Args)]
#[command(next_help_heading = "Adapters (each flag may be repeated)")]
pub(crate) struct LoraArgs {
    /// LoRA adapters: GGUF files or PEFT folders
    #[arg(long, value_name = "PATH,…", value_delimiter = ',')]
    lora: Vec<PathBuf>,
    /// LoRA adapters, each with its strength
    #[arg(long, value_name = "PATH:SCALE,…", value_delimiter = ',', value_parser = scaled)]
    lora_scaled: Vec<(PathBuf, f32)>,
}

impl LoraArgs {
    pub(crate) fn scaled(&self) -> impl Iterator<Item = (&PathBuf, f32)> {
        with_scales(&self.lora, &self.lora_scaled)
    }
}

#[derive(clap::Args)]
pub(super) struct AdapterArgs {
    #[command(flatten)]
    loras: LoraArgs,
    /// Control vectors
    #[arg(long, value_name = "FILE,…", value_delimiter = ',')]
    control_vector: Vec<PathBuf>,
    /// Control vectors, each with its strength
    #[arg(long, value_name = "FILE:SCALE,…", value_delimiter = ',', value_parser = scaled)]
    control_vector_scaled: Vec<(PathBuf, f32)>,
    /// The first and the last layer that control vectors apply to
    #[arg(long, num_args = 2, value_names = ["START", "END"], action = clap::ArgAction::Set)]
    #[arg(value_parser = values::auto)]
    control_vector_layer_range: Vec<values::Auto>,
}

fn scaled(text: &str) -> Result<(PathBuf, f32), &'static str> {
    let parts = text.rsplit_once(':').and_then(|(path, scale)| Some((path.into(), values::number(scale).ok()?)));
    parts.ok_or("write a path, a colon and a number, such as style.gguf:0.5")
}

impl AdapterArgs {
    pub(super) fn open(&self) -> Result<Vec<Adapter>> {
        let bound = |index: usize| self.control_vector_layer_range.get(index).copied().flatten();
        let layers = bound(0).unwrap_or(0)..=bound(1).unwrap_or(usize::MAX);
        ensure!(!layers.is_empty(), WrongUsage("the control vectors' first layer is after their last".into()));
        let loras = self.loras.scaled().map(|(path, scale)| Adapter::lora(path, scale));
        let vectors = with_scales(&self.control_vector, &self.control_vector_scaled)
            .map(|(path, scale)| Adapter::control_vector(path, scale, layers.clone()));
        Ok(loras.chain(vectors).collect::<Result<_, _>>()?)
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = PathBuf> {
        let vectors = with_scales(&self.control_vector, &self.control_vector_scaled).map(|(path, _)| path.clone());
        // One of a PEFT folder's files stands for the folder.
        let whole = |path| brisq_models::Adapter::lora(path, 1.0).map(|lora| lora.path().into());
        self.loras.scaled().map(move |(path, _)| whole(path).unwrap_or_else(|_| path.clone())).chain(vectors)
    }
}

fn with_scales<'a>(plain: &'a [PathBuf], scaled: &'a [(PathBuf, f32)]) -> impl Iterator<Item = (&'a PathBuf, f32)> {
    plain.iter().map(|path| (path, 1.0)).chain(scaled.iter().map(|(path, scale)| (path, *scale)))
}
