//! The results of `brisq bench` and of llama-bench, which print the same JSON.

use std::path::{PathBuf, absolute};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::shell::{built_files, cargo};

/// The program to measure: the one that `BRISQ` names, or else a release build.
pub(crate) fn brisq() -> Result<PathBuf> {
    match std::env::var_os("BRISQ") {
        Some(path) => Ok(absolute(path)?),
        None => built_files(&mut cargo("build --release --locked"))?.pop().context("cargo built no program"),
    }
}

/// Tokens per second, or a ratio of two such rates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rates {
    pub(crate) prompt: f64,
    pub(crate) generation: f64,
}

/// A run of one prompt test and one generation test.
pub(crate) struct Report {
    pub(crate) rates: Rates,
    /// Bytes. Only brisq reports them, and only on Linux.
    pub(crate) peak_memory: Option<f64>,
    /// Only brisq reports it.
    pub(crate) device: Option<String>,
    /// Only llama-bench reports it, and only if it was built in a checkout.
    pub(crate) commit: Option<String>,
}

impl Report {
    pub(crate) fn parse(printed: &str) -> Result<Self> {
        let tests: Vec<Value> = serde_json::from_str(printed).context("the benchmark printed no JSON")?;
        let rate = |count: &str| {
            let test = tests.iter().find(|test| test[count].as_u64() > Some(0));
            test.and_then(|test| test["avg_ts"].as_f64()).with_context(|| format!("the benchmark ran no {count} test"))
        };
        let text = |field: &str| tests.iter().find_map(|test| test[field].as_str()).map(str::to_owned);
        Ok(Self {
            rates: Rates { prompt: rate("n_prompt")?, generation: rate("n_gen")? },
            peak_memory: tests.iter().filter_map(|test| test["peak_memory"].as_f64()).reduce(f64::max),
            device: text("device_info"),
            commit: text("build_commit").filter(|commit| commit != "unknown"),
        })
    }
}
