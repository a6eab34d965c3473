//! What a build without the CPU backend lacks, so that asking for it gets the reason and not "unrecognized".

use clap::error::{ContextKind, ErrorKind};

const NAMES: &[&str] = &["export-lora", "cvector-generator", "--calibrate"];

/// `error`, or a better one if it is about one of those.
pub(super) fn explain(error: clap::Error) -> clap::Error {
    let unknown =
        [ContextKind::InvalidSubcommand, ContextKind::InvalidArg].into_iter().find_map(|kind| error.get(kind));
    match unknown.map(ToString::to_string).filter(|name| NAMES.contains(&name.as_str())) {
        Some(name) => clap::Error::raw(
            ErrorKind::InvalidSubcommand,
            format!(
                "{name} exists only in builds with the CPU backend, and this one has none; \
                 build brisq with the cargo feature `cpu`, which is on by default\n"
            ),
        ),
        None => error,
    }
}
