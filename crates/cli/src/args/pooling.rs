//! The flag that says which tokens' states stand for a text.

use brisq::Pooling;

#[derive(clap::Args)]
pub(crate) struct PoolingArgs {
    /// Which tokens stand for a text, in place of the model's choice
    #[arg(long, value_name = "mean|cls|last|rank")]
    pub(crate) pooling: Option<Pooling>,
}
