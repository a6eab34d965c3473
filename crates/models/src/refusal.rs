//! The two ways in which a model is turned down, each with its next step.

use std::fmt::Display;

use crate::Error;

/// The model contradicts itself.
pub(crate) fn damaged(cause: impl Display) -> Error {
    Error::new(format!("{}; the model is damaged, so download or convert it again", printable(cause)))
}

/// The model may be sound, but running it would give wrong results.
pub(crate) fn unsupported(what: impl Display) -> Error {
    Error::new(format!("{} is not supported; use another variant of the model, or a later brisq", printable(what)))
}

/// Text that holds names from a file, made safe to print.
pub(crate) fn printable(text: impl Display) -> String {
    const MAX_CHARS: usize = 300;
    text.to_string().chars().take(MAX_CHARS).map(|c| if c.is_control() { '?' } else { c }).collect()
}
