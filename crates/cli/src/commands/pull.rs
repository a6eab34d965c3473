//! `brisq pull`

use anyhow::Result;
use brisq::hub::ModelRef;

use crate::args::HubArgs;
use crate::console;

#[derive(clap::Args)]
pub(crate) struct Pull {
    /// The model, or its address on huggingface.co
    #[arg(value_name = "OWNER/REPO[:QUANT]", required_unless_present = "hf_repo", conflicts_with = "hf_repo")]
    name: Option<ModelRef>,
    #[arg(long, aliases = ["hf", "hfr"], hide = true)]
    hf_repo: Option<ModelRef>,
    /// Also download this projector for images from the repository
    #[arg(long, value_name = "FILE")]
    mmproj: Option<String>,
    #[command(flatten)]
    hub: HubArgs,
}

impl Pull {
    pub(crate) fn execute(self) -> Result<()> {
        let name = self.name.or(self.hf_repo).expect("clap requires one of them");
        let projector = self.mmproj.map(|file| name.clone().with_file(&file)).transpose()?;
        for wanted in [self.hub.select(&name)?].into_iter().chain(projector) {
            console::print_line(self.hub.update(&wanted)?.display())?;
        }
        Ok(())
    }
}
