//! The one error type: a file, a cause, and what to do about it.

use std::io;
use std::path::{Path, PathBuf};

use crate::Remedy;

/// The result of reading or writing a model.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The next step after any sign that a file's bytes are wrong.
pub(crate) const FETCH_AGAIN: &str = "download or copy it again";

/// What went wrong, for callers that react to some failures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The file does not exist.
    NotFound,
    /// The system could not read or write the file.
    Io,
    /// The content is damaged, incomplete or not supported.
    Invalid,
    /// The caller asked to stop.
    Cancelled,
    /// A mapped file was written to, or could no longer be read, while it was in use.
    Changed,
}

/// A failure that prints as `PATH: MESSAGE`, or as the message alone while no file is known.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{message}", .path.as_ref().map(|path| format!("{}: ", path.display())).unwrap_or_default())]
pub struct Error {
    kind: ErrorKind,
    path: Option<PathBuf>,
    message: String,
    remedies: &'static [Remedy],
}

impl Error {
    /// Content that is damaged, incomplete or not supported.
    pub fn new(message: impl Into<String>) -> Self {
        Self::of_kind(ErrorKind::Invalid, message)
    }

    pub(crate) fn of_kind(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, path: None, message: message.into(), remedies: &[] }
    }

    pub(crate) fn damaged(cause: impl std::fmt::Display) -> Self {
        Self::new(format!("the file is damaged: {cause}; {FETCH_AGAIN}"))
    }

    pub(crate) fn truncated(cause: impl std::fmt::Display) -> Self {
        Self::new(format!("the file is truncated: {cause}; {FETCH_AGAIN}"))
    }

    pub(crate) fn unreadable(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::of_kind(ErrorKind::NotFound, "no such file or folder; check the path"),
            _ => Self::of_kind(ErrorKind::Io, format!("cannot read it: {error}")),
        }
    }

    /// Names the file, unless one is named already.
    #[must_use]
    pub fn in_file(mut self, path: impl AsRef<Path>) -> Self {
        self.path.get_or_insert_with(|| path.as_ref().to_owned());
        self
    }

    /// Says which options the message's next step refers to.
    #[must_use]
    pub fn with_remedies(self, remedies: &'static [Remedy]) -> Self {
        Self { remedies, ..self }
    }

    /// The options that the message's next step refers to.
    pub fn remedies(&self) -> &'static [Remedy] {
        self.remedies
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The file at fault. Errors of [`Metadata`](crate::Metadata) name a key and no file.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The cause and the next step, without the path.
    pub fn message(&self) -> &str {
        &self.message
    }
}

/// A name taken from a file, made safe to print: short, and without control characters.
pub(crate) fn printable(name: &str) -> String {
    const MAX_CHARS: usize = 120;
    let mut shown: String = name.chars().take(MAX_CHARS).map(|c| if c.is_control() { '?' } else { c }).collect();
    if name.chars().nth(MAX_CHARS).is_some() {
        shown.push_str("...");
    }
    shown
}
