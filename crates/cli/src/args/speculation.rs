//! The flags that make generation faster by guessing ahead.

use std::path::PathBuf;

use anyhow::Result;
use brisq::hub::ModelRef;
use brisq::{LoadOptions, Speculation};

use super::{HubArgs, WrongUsage, values};

#[derive(clap::Args)]
#[command(next_help_heading = "Speculation (the reply stays the same)")]
pub(crate) struct SpeculationArgs {
    /// Where guesses come from [default: draft-simple if there is a draft model]
    #[arg(long, value_name = "TYPE")]
    spec_type: Option<Kind>,
    /// A smaller model with the same vocabulary
    #[arg(long, alias = "md", visible_alias = "spec-draft-model", value_name = "PATH")]
    model_draft: Option<PathBuf>,
    /// Such a model on Hugging Face
    #[arg(long, aliases = ["hfd", "hfrd"], visible_alias = "spec-draft-hf", value_name = "OWNER/REPO[:QUANT]")]
    #[arg(conflicts_with = "model_draft")]
    hf_repo_draft: Option<ModelRef>,
    /// The most tokens to guess at once [default: 16]
    #[arg(long, visible_aliases = ["draft-max", "draft"], value_name = "N", value_parser = values::count)]
    spec_draft_n_max: Option<usize>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    None,
    #[value(aliases = ["lookup", "ngram-map-k", "ngram-map-k4v", "ngram-mod", "ngram-cache"])]
    NgramSimple,
    DraftSimple,
}

impl SpeculationArgs {
    pub(crate) fn apply(&self, options: &mut LoadOptions, hub: &HubArgs) -> Result<()> {
        let wrong = |message: &str| Err(WrongUsage(message.into()).into());
        options.speculation = match (self.spec_type, &self.model_draft, &self.hf_repo_draft) {
            (Some(Kind::None), ..) | (None, None, None) => Speculation::Off,
            (Some(Kind::NgramSimple), None, None) => Speculation::Lookup,
            (Some(Kind::NgramSimple), ..) => return wrong("lookup takes no draft model; leave one of them out"),
            (_, Some(path), _) => Speculation::Draft(path.clone()),
            (_, None, Some(name)) => Speculation::Draft(hub.fetch(name)?),
            (Some(Kind::DraftSimple), None, None) => return wrong("draft-simple needs a draft model; add -md PATH"),
        };
        options.max_draft_tokens = self.spec_draft_n_max.unwrap_or(options.max_draft_tokens);
        Ok(())
    }
}
