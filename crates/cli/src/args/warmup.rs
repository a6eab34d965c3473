//! The flag that runs a model once before its first prompt.

use anyhow::Result;
use brisq::{Input, Model};

#[derive(clap::Args)]
#[command(next_help_heading = "Engine")]
pub(crate) struct WarmupArgs {
    /// Run the model on one token after loading, so that the first reply doesn't wait for weights to be read
    #[arg(long)]
    warmup: bool,
}

impl WarmupArgs {
    pub(crate) fn apply(&self, model: &mut Model) -> Result<()> {
        if self.warmup {
            let token = [model.tokenizer().bos().unwrap_or(0)];
            model.evaluator()?.evaluate(&[Input::new(0, &token).with_last_logits()], |_, _, _| {})?;
            log::info!("warmed up on one token");
        }
        Ok(())
    }
}
