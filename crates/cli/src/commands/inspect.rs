//! `brisq inspect`

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::Result;
use brisq::{LoadOptions, MemoryEstimate, Projector, ProjectorEstimate};
use brisq_formats::{Source, Tensor};
use indicatif::{BinaryBytes, HumanCount};

use crate::args::values::{self, Auto};
use crate::args::{EngineArgs, ProjectorArgs, SourceArgs, SpeculationArgs};
use crate::console;

#[derive(clap::Args)]
pub(crate) struct Inspect {
    /// The model, as for -m
    #[arg(conflicts_with_all = ["model", "hf_repo"])]
    path: Option<PathBuf>,
    /// The context to work out the memory for; 0 means the model's full one
    #[arg(short, long, value_name = "N", default_value = "0", value_parser = values::auto)]
    ctx_size: Auto,
    /// List every key first
    #[arg(long)]
    metadata: bool,
    /// List every tensor first
    #[arg(long)]
    tensors: bool,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    projector: ProjectorArgs,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    speculation: SpeculationArgs,
}

impl Inspect {
    /// What the file says comes first, so that it is shown even for a model that can't be run.
    pub(crate) fn execute(mut self) -> Result<()> {
        self.source.model.extend(self.path);
        let mut options = self.engine.options(self.ctx_size)?;
        self.speculation.apply(&mut options, &self.source)?;
        let path = self.projector.fetch(&self.source, &mut options, false)?;
        let source = options.open(&path)?;
        for (key, value) in source.metadata.iter().filter(|_| self.metadata) {
            console::print_line(format_args!("{key} = {value}"))?;
        }
        for (name, tensor) in source.tensors().filter(|_| self.tensors) {
            console::print_line(format_args!("{name}: {} {:?}", tensor.dtype(), tensor.dims()))?;
        }
        contents(&source)?;
        if brisq_models::is_projector(&source) {
            return projector(ProjectorEstimate::of(&path, &options)?);
        }

        let model = brisq_models::describe(&source)?;
        fact("layers", model.layers)?;
        fact("width", model.width)?;
        fact("vocabulary", model.vocabulary)?;
        fact("trained context", model.trained_context)?;
        if let Some(pooling) = brisq_models::EmbeddingConfig::of(&source)?.pooling {
            fact("pooling", pooling.name())?;
        }

        memory(&MemoryEstimate::of(&path, &options)?, options.memory_limit)?;
        images(&path, &options)
    }
}

fn memory(estimate: &MemoryEstimate, limit: Option<u64>) -> Result<()> {
    fact("memory", format_args!("{} at a context of {} tokens", BinaryBytes(estimate.total()), estimate.context))?;
    fact("  weights", BinaryBytes(estimate.weights))?;
    if estimate.experts > 0 {
        fact("    experts", BinaryBytes(estimate.experts))?;
    }
    if estimate.on_disk > 0 {
        fact("    on disk", BinaryBytes(estimate.on_disk))?;
    }
    fact("  cache", BinaryBytes(estimate.cache))?;
    fact("  working", BinaryBytes(estimate.working))?;
    fact("overhead", BinaryBytes(estimate.overhead))?;
    let least = estimate.least_limit.div_ceil(1 << 20);
    let verdict = if limit.is_some_and(|limit| limit < estimate.least_limit) { ", so this one is too low" } else { "" };
    fact("memory limit", format_args!("{least} MiB or more{verdict}"))
}

fn images(path: &Path, options: &LoadOptions) -> Result<()> {
    match (ProjectorEstimate::of(path, options), &options.projector) {
        (Ok(estimate), _) => projector(estimate),
        (Err(error), Projector::File(_)) => Err(error.into()),
        (Err(error), _) => fact(
            "projector",
            format_args!("none ({})", error.to_string().trim_start_matches(&format!("{}: ", path.display()))),
        ),
    }
}

fn projector(ProjectorEstimate { kind, tile_tokens, weights, working, .. }: ProjectorEstimate) -> Result<()> {
    fact("projector", format_args!("{kind}, with up to {tile_tokens} tokens a tile"))?;
    fact("  memory", format_args!("{} once an image arrives", BinaryBytes(weights + working)))?;
    fact("  weights", BinaryBytes(weights))?;
    fact("  working", BinaryBytes(working))
}

fn contents(source: &Source) -> Result<()> {
    fact("file", source.path().display())?;
    for (label, key) in
        [("name", "general.name"), ("architecture", "general.architecture"), ("tokenizer", "tokenizer.ggml.model")]
    {
        if let Ok(Some(text)) = source.metadata.get::<&str>(key) {
            fact(label, text)?;
        }
    }
    fact("chat template", if source.metadata.contains("tokenizer.chat_template") { "yes" } else { "no" })?;
    fact("parameters", HumanCount(total(source, Tensor::value_count)))?;

    let mut by_type: BTreeMap<_, (usize, u64)> = BTreeMap::new();
    for (_, tensor) in source.tensors() {
        let (count, bytes) = by_type.entry(tensor.dtype()).or_default();
        *count += 1;
        *bytes += tensor.byte_len() as u64;
    }
    fact("tensors", format_args!("{} in {}", source.tensors().len(), BinaryBytes(total(source, Tensor::byte_len))))?;
    by_type.iter().try_for_each(|(dtype, &(count, bytes))| {
        fact(&format!("  {dtype}"), format_args!("{count} in {}", BinaryBytes(bytes)))
    })
}

pub(super) fn total(source: &Source, measure: fn(&Tensor) -> usize) -> u64 {
    source.tensors().map(|(_, tensor)| measure(tensor) as u64).sum()
}

fn fact(label: &str, value: impl Display) -> Result<()> {
    console::print_line(format_args!("{label:16} {value}"))
}
