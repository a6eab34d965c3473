//! The flags that say how tokens' states become a text's vector.

use anyhow::{Context, Result};
use brisq::{Normalization, Pooling};

#[derive(clap::Args)]
pub(crate) struct PoolingArgs {
    /// Which tokens stand for a text, in place of the model's choice
    #[arg(long, value_name = "mean|cls|last|rank")]
    pub(crate) pooling: Option<Pooling>,
}

pub(crate) fn normalization(text: &str) -> Result<Normalization> {
    Ok(Normalization::from_llama_cpp(text.trim().parse().ok().context("it is not a whole number")?)?)
}
