//! The flags that become [`LoadOptions`].

use std::path::{Path, PathBuf};

use anyhow::Result;
use brisq::{DeviceKind, KvType, LoadOptions, Model, Projector};

use super::adapters::AdapterArgs;
use super::values::{self, Auto};

/// The batch that llama.cpp runs unless told otherwise, which `-b` can only lower.
const USUAL_BATCH: usize = 512;
/// `-ngl 99` is the usual way to say "all layers".
const ALL_LAYERS: usize = 99;

#[derive(clap::Args)]
#[command(next_help_heading = "Device")]
pub(crate) struct DeviceArgs {
    /// A device that `brisq devices` lists, such as cpu or CUDA0 [default: the fastest]
    #[arg(long, alias = "dev", value_name = "DEVICE")]
    device: Option<String>,
    /// 0 keeps the model on the CPU; otherwise all layers go to the device
    #[arg(long, alias = "ngl", visible_alias = "n-gpu-layers", value_name = "N|all|auto")]
    #[arg(default_value = "auto", value_parser = layers)]
    gpu_layers: Auto,
    /// Run no op anywhere but on the device
    #[arg(long)]
    no_fallback: bool,
    /// Look for backend plugins in this folder first
    #[arg(long, value_name = "FOLDER")]
    backend_dir: Option<PathBuf>,
    /// A setting for the backend; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = setting)]
    backend_option: Vec<(String, String)>,
    /// Run from the file's own layout, which is slower and needs no copy in memory
    #[arg(long, alias = "nr")]
    no_repack: bool,
}

fn layers(text: &str) -> Result<Auto, String> {
    if matches!(text, "all" | "auto") { Ok(None) } else { values::limit(text) }
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("it has no =")
}

impl DeviceArgs {
    pub(crate) fn options(&self) -> LoadOptions {
        let mut options = LoadOptions::default();
        // The commands that take images say so.
        options.projector = Projector::Off;
        let named = self.device.clone().filter(|name| !name.eq_ignore_ascii_case("auto"));
        options.device = if self.gpu_layers == Some(0) { Some("cpu".into()) } else { named };
        options.backend_dir.clone_from(&self.backend_dir);
        options.backend_options.clone_from(&self.backend_option);
        options.backend_options.extend(self.no_repack.then(|| ("repack".into(), "false".into())));
        options
    }

    pub(crate) fn load(&self, path: &Path, options: &LoadOptions) -> Result<Model> {
        let model = Model::load_with(path, options)?;
        if self.gpu_layers.is_some_and(|layers| layers < ALL_LAYERS) && model.device().kind != DeviceKind::Cpu {
            log::warn!("a model can't be split between devices, so all its layers run on {}", model.device());
        }
        Ok(model)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Engine")]
pub(crate) struct EngineArgs {
    /// CPU threads; -1 means one for each core
    #[arg(short, long, value_name = "N", default_value = "-1", value_parser = values::auto)]
    threads: Auto,
    /// The most tokens in one run of the model [default: what suits the device]
    #[arg(long, alias = "ub", value_name = "N", value_parser = values::positive)]
    ubatch_size: Option<usize>,
    /// An upper limit on -ub
    #[arg(short, long, value_name = "N", value_parser = values::positive)]
    batch_size: Option<usize>,
    /// Sequences to reserve memory for
    #[arg(long, alias = "np", value_name = "N", default_value = "1", value_parser = values::auto)]
    pub(crate) parallel: Auto,
    /// How keys are stored: f16 or q8_0
    #[arg(long, alias = "ctk", value_name = "TYPE", default_value = "f16")]
    cache_type_k: KvType,
    /// How values are stored: f16 or q8_0
    #[arg(long, alias = "ctv", value_name = "TYPE", default_value = "f16")]
    cache_type_v: KvType,
    /// Split text by this pre-tokenizer, in place of the one that the model names
    #[arg(long, value_name = "NAME")]
    pre_tokenizer: Option<String>,
    #[command(flatten)]
    pub(crate) device: DeviceArgs,
    #[command(flatten)]
    adapters: AdapterArgs,
}

impl EngineArgs {
    pub(crate) fn options(&self, context: Auto) -> Result<LoadOptions> {
        let mut options = self.device.options();
        options.context = context;
        options.threads = self.threads;
        options.batch = batch_size(self.batch_size, self.ubatch_size);
        options.sequences = self.parallel.unwrap_or(1);
        (options.key_type, options.value_type) = (self.cache_type_k, self.cache_type_v);
        options.pre_tokenizer.clone_from(&self.pre_tokenizer);
        options.adapters = self.adapters.open()?;
        Ok(options)
    }
}

/// The one batch size that brisq has, from llama.cpp's logical and physical ones.
pub(crate) fn batch_size(logical: Option<usize>, physical: Option<usize>) -> Option<usize> {
    match physical {
        Some(physical) => Some(physical.min(logical.unwrap_or(physical))),
        None => logical.filter(|&logical| logical < USUAL_BATCH),
    }
}
