//! The real binary, on the tiny reference models.

mod adapters;
mod embedding;
mod files;
mod measuring;
mod running;
mod support;
#[cfg(unix)]
mod terminal;
mod usage;
