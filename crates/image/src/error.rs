//! Why a file is no usable image.

use std::fmt::Display;
use std::path::Path;

/// The result of reading an image.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An image that can't be used, with the cause and the next step.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    pub(crate) fn new(message: impl Display) -> Self {
        Self(message.to_string())
    }

    pub(crate) fn damaged(cause: impl Display) -> Self {
        Self(format!("the image is damaged: {}; save or copy it again", cause.to_string().trim().trim_end_matches('.')))
    }

    pub(crate) fn in_file(self, path: Option<&Path>) -> Self {
        match path {
            Some(path) => Self(format!("{}: {self}", path.display())),
            None => self,
        }
    }
}
