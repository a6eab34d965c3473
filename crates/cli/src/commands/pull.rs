//! `brisq pull`

use anyhow::Result;
use brisq::Projector;
use brisq::hub::ModelRef;

use crate::args::{HubArgs, ProjectorChoice};
use crate::console;

#[derive(clap::Args)]
pub(crate) struct Pull {
    /// The model, or its address on huggingface.co
    #[arg(value_name = "OWNER/REPO[:QUANT]", required_unless_present = "hf_repo", conflicts_with = "hf_repo")]
    name: Option<ModelRef>,
    #[arg(long, aliases = ["hf", "hfr"], hide = true)]
    hf_repo: Option<ModelRef>,
    #[command(flatten)]
    hub: HubArgs,
    #[command(flatten)]
    projector: ProjectorChoice,
}

impl Pull {
    pub(crate) fn execute(self) -> Result<()> {
        console::outlast_reader();
        self.projector.check(false)?;
        let name = self.hub.select(&self.name.or(self.hf_repo).expect("clap requires one of them"))?;
        console::print_line(self.hub.update(&name)?.display())?;
        // The model has just brought the newest revision, whose projector this is.
        match self.projector.resolve(Some(&name), &self.hub)? {
            Projector::File(path) | Projector::Optional(path) => console::print_line(path.display()),
            _ => Ok(()),
        }
    }
}
