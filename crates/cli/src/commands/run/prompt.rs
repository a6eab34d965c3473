//! The prompt, from an argument, a file or a pipe.

use std::io::{self, BufRead, IsTerminal};
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;

use crate::args::WrongUsage;
use crate::text::{self, Escapes};

/// A script often inherits a pipe that nothing ever writes to, and must not hang on it.
const PIPE_PATIENCE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub(super) struct PromptArgs {
    /// The prompt. A file's text or piped text follows it; with none of the three, a chat starts
    #[arg(short, long, value_name = "TEXT")]
    prompt: Option<String>,
    /// A file with the prompt; - is standard input
    #[arg(short, long)]
    file: Option<PathBuf>,
    #[command(flatten)]
    pub(super) escapes: Escapes,
}

impl PromptArgs {
    /// Gives nothing if the user is to be asked.
    pub(super) fn read(&self, may_use_pipe: bool) -> Result<Option<String>> {
        let typed = self.prompt.as_deref().map(|prompt| self.escapes.in_argument(prompt)).transpose()?;
        let is_piped = || may_use_pipe && !io::stdin().is_terminal() && (typed.is_none() || pipe_speaks());
        let Some(file) = self.file.clone().or_else(|| is_piped().then(|| text::STDIN.into())) else {
            return Ok(typed);
        };
        let read = self.escapes.in_file(text::read(&file, text::PROMPT_LIMIT)?)?;
        match (typed, read.trim().is_empty()) {
            (Some(typed), true) => Ok(Some(typed)),
            (Some(typed), false) => Ok(Some(format!("{typed}\n\n{read}"))),
            (None, false) => Ok(Some(read)),
            (None, true) if self.file.is_some() => anyhow::bail!("{} is empty; write the prompt in it", file.display()),
            (None, true) => {
                Err(WrongUsage("there is no prompt, and no terminal to chat on; add -p TEXT".into()).into())
            }
        }
    }
}

/// Whether standard input has data soon, or ends.
fn pipe_speaks() -> bool {
    let (sender, receiver) = mpsc::channel();
    let watch = move || sender.send(io::stdin().lock().fill_buf().is_ok_and(|data| !data.is_empty()));
    let answer = std::thread::Builder::new().spawn(watch).map(|_| receiver.recv_timeout(PIPE_PATIENCE));
    answer.ok().and_then(Result::ok).unwrap_or_else(|| {
        log::warn!(
            "standard input is silent, so only -p is used; wait for it with `-f -`, or skip it with `</dev/null`"
        );
        false
    })
}
