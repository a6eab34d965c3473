//! One module for each command: its flags, and what it prints.

mod bench;
mod convert;
mod devices;
mod embed;
mod inspect;
mod perplexity;
mod pull;
mod quantize;
mod run;
#[cfg(feature = "server")]
mod serve;
mod tokenize;
mod writing;

pub(crate) use bench::Bench;
pub(crate) use convert::Convert;
pub(crate) use devices::Devices;
pub(crate) use embed::Embed;
pub(crate) use inspect::Inspect;
pub(crate) use perplexity::Perplexity;
pub(crate) use pull::Pull;
pub(crate) use quantize::Quantize;
pub(crate) use run::Run;
#[cfg(feature = "server")]
pub(crate) use serve::Serve;
pub(crate) use tokenize::Tokenize;
