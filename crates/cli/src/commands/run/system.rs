//! The flags for a chat's system message.

use std::path::PathBuf;

use anyhow::Result;

use crate::text;

#[derive(clap::Args)]
#[command(next_help_heading = "Chat")]
pub(super) struct SystemArgs {
    /// The system message
    #[arg(long, alias = "sys", value_name = "TEXT", overrides_with = "system_prompt_file")]
    system_prompt: Option<String>,
    /// A file with the system message
    #[arg(long, alias = "sysf", value_name = "FILE")]
    system_prompt_file: Option<PathBuf>,
}

impl SystemArgs {
    pub(super) fn prompt(&self) -> Result<Option<String>> {
        let read = self.system_prompt_file.as_ref().map(|file| text::read(file, text::PROMPT_LIMIT));
        Ok(read.transpose()?.or(self.system_prompt.clone()))
    }
}
