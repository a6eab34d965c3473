//! The flags of the prompt cache on disk.

use std::path::PathBuf;

use brisq::LoadOptions;

use super::values;

#[derive(clap::Args)]
#[command(next_help_heading = "Prompt cache")]
pub(crate) struct DiskArgs {
    /// Keep computed prompts in this folder, to reuse them after a restart
    #[arg(long, value_name = "FOLDER")]
    cache_dir: Option<PathBuf>,
    /// The most that they take there, in MiB [default: 8192]
    #[arg(long, value_name = "MIB", requires = "cache_dir", value_parser = values::positive)]
    cache_dir_size: Option<usize>,
}

impl DiskArgs {
    pub(crate) fn apply(&self, options: &mut LoadOptions) {
        options.cache_dir.clone_from(&self.cache_dir);
        options.cache_dir_bytes = self.cache_dir_size.map_or(options.cache_dir_bytes, |size| (size as u64) << 20);
    }
}
