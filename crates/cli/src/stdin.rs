//! Standard input as a source of text. A pipe is read to its end, however long that takes.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

/// Its name where a file is asked for.
pub(crate) const NAME: &str = "-";
/// A pipe that takes longer gets a notice, because a script may have inherited one that nothing ever writes to.
const QUIET_WAIT: Duration = Duration::from_secs(2);

pub(crate) fn is_named_by(path: &Path) -> bool {
    [NAME, "/dev/stdin", "/dev/fd/0"].iter().any(|name| path == Path::new(name))
}

/// Whether it comes from a pipe or a file, and not from a keyboard.
pub(crate) fn is_redirected() -> bool {
    !io::stdin().is_terminal()
}

/// What a command reads its text from, in order: the file that was named, and then whatever is piped in.
pub(crate) fn after_file(file: Option<&Path>) -> Vec<PathBuf> {
    let mut sources = Vec::from_iter(file.map(Path::to_owned));
    if is_redirected() && !file.is_some_and(is_named_by) {
        sources.push(NAME.into());
    }
    sources
}

/// Says what brisq is waiting for, unless it is dropped soon.
pub(crate) struct Waiting {
    _until_dropped: Sender<()>,
}

impl Waiting {
    /// Gives nothing for any other file, or for a keyboard.
    pub(crate) fn on(path: &Path) -> Option<Self> {
        if !is_named_by(path) || !is_redirected() {
            return None;
        }
        let (sender, receiver) = mpsc::channel();
        let announce = move || {
            if receiver.recv_timeout(QUIET_WAIT) == Err(RecvTimeoutError::Timeout) {
                let nothing = if cfg!(windows) { "NUL" } else { "/dev/null" };
                log::warn!("waiting for text on standard input; to go without it, add `<{nothing}`");
            }
        };
        thread::Builder::new().spawn(announce).ok()?;
        Some(Self { _until_dropped: sender })
    }
}
