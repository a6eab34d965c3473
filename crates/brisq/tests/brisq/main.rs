//! The library through its public API, on the reference models.

mod batching;
mod changed_files;
mod device;
mod disk;
mod embedding;
#[cfg(feature = "hub")]
mod examples;
#[cfg(feature = "grammar")]
mod grammars;
mod loading;
mod long_rope;
mod many_models;
mod ollama;
mod open_files;
mod placement;
mod predicting_folders;
mod prediction;
mod prefixes;
mod projectors;
mod reexports;
mod reference;
mod replies;
mod sharing;
mod speculation;
mod support;
#[cfg(feature = "grammar")]
mod tool_choice;
mod vision;
mod vision_reference;
