//! Where a model comes from: a path, or the Hugging Face hub.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use brisq::hub::{self, Hub, ModelRef, Stage};

use super::WrongUsage;
use crate::console;

#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub(crate) struct SourceArgs {
    /// A GGUF file, the first shard of a split one, or a Hugging Face folder
    #[arg(short, long, value_name = "PATH", conflicts_with = "hf_repo")]
    pub(crate) model: Vec<PathBuf>,
    /// A model on Hugging Face, which is downloaded unless it is cached
    #[arg(long, aliases = ["hf", "hfr"], value_name = "OWNER/REPO[:QUANT]")]
    pub(crate) hf_repo: Vec<ModelRef>,
    #[command(flatten)]
    pub(crate) hub: HubArgs,
}

impl SourceArgs {
    /// The model's path, after downloading it if need be. Of several, the last counts.
    pub(crate) fn path(&self) -> Result<PathBuf> {
        match (self.model.last(), self.hf_repo.last()) {
            (_, Some(name)) => self.hub.fetch(&self.hub.select(name)?),
            (Some(_), _) if self.hub.hf_file.is_some() => {
                Err(WrongUsage("-hff goes with -hf, not with -m".into()).into())
            }
            (Some(path), _) if names_a_repository(path) => {
                bail!("{}: no such file or folder; check the path, or use -hf to download a model", path.display())
            }
            (Some(path), _) => Ok(path.clone()),
            _ => Err(WrongUsage("no model is given; add -m PATH or -hf OWNER/REPO".into()).into()),
        }
    }
}

/// Whether a path leads nowhere, and reads as `OWNER/REPO` rather than as a file.
fn names_a_repository(path: &Path) -> bool {
    let is_file_name = path.extension().is_some_and(|extension| extension == "gguf" || extension == "safetensors");
    let is_name = path.to_str().is_some_and(|name| name.parse::<ModelRef>().is_ok());
    is_name && !is_file_name && matches!(path.try_exists(), Ok(false))
}

#[derive(clap::Args)]
pub(crate) struct HubArgs {
    /// The file to take from the repository, in place of a QUANT
    #[arg(long, alias = "hff", value_name = "FILE")]
    hf_file: Option<String>,
    /// An access token, in place of HF_TOKEN
    #[arg(long, alias = "hft", value_name = "TOKEN")]
    hf_token: Option<String>,
    /// Use only the cache
    #[arg(long)]
    offline: bool,
}

impl HubArgs {
    /// The model, narrowed to the file that was asked for.
    pub(crate) fn select(&self, name: &ModelRef) -> Result<ModelRef> {
        Ok(self.hf_file.iter().try_fold(name.clone(), |name, file| name.with_file(file))?)
    }

    /// The cached model, or else the newest.
    pub(crate) fn fetch(&self, name: &ModelRef) -> Result<PathBuf> {
        Ok(self.hub().fetch(name, showing_progress())?)
    }

    /// The newest model.
    pub(crate) fn update(&self, name: &ModelRef) -> Result<PathBuf> {
        Ok(self.hub().update(name, showing_progress())?)
    }

    pub(crate) fn fetch_address(&self, address: &str) -> Result<PathBuf> {
        Ok(self.hub().fetch_address(address, showing_progress())?)
    }

    pub(crate) fn fetch_projector(&self, model: &ModelRef) -> Result<Option<PathBuf>> {
        Ok(self.hub().fetch_projector(model, showing_progress())?)
    }

    fn hub(&self) -> Hub {
        let hub = self.hf_token.iter().fold(Hub::from_env(), |hub, token| hub.with_token(token));
        if self.offline { hub.with_offline(true) } else { hub }
    }
}

/// Ctrl-C isn't caught: a download may be killed at any point, and resumes.
fn showing_progress() -> impl FnMut(&hub::Progress<'_>) -> ControlFlow<()> {
    let bar = console::Progress::new();
    move |progress| {
        let doing = match progress.stage {
            Stage::Resuming => "Checking",
            Stage::Waiting => "Waiting for another download of",
            Stage::Retrying => "Retrying",
            _ => "Downloading",
        };
        bar.show(&format!("{doing} {}", progress.file), progress.done, progress.total);
        ControlFlow::Continue(())
    }
}
