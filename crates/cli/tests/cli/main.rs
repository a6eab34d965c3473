//! The real binary, on the tiny reference models.

mod adapters;
#[cfg(feature = "server")]
mod batches;
mod chatting;
mod downloads;
mod embedding;
mod files;
mod flags;
#[cfg(feature = "server")]
mod hosting;
mod images;
mod load_modes;
mod measuring;
mod overrides;
#[path = "../../../brisq/tests/brisq/predicting_folders.rs"]
mod predicting_folders;
mod prediction;
#[path = "../../../brisq/tests/brisq/projectors.rs"]
mod projectors;
mod running;
#[cfg(feature = "server")]
mod server;
#[cfg(feature = "server")]
mod serving;
#[cfg(unix)]
mod signals;
#[cfg(feature = "server")]
mod soak;
mod steering;
mod support;
#[cfg(unix)]
mod terminal;
mod tools;
mod usage;
