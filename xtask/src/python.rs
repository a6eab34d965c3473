//! The checks on Python code.

use std::fs;

use anyhow::{Context, Result};

use crate::downloads::python;
use crate::outside;
use crate::shell::{Run, cargo};
use crate::workspace::files;

/// `cargo xtask python`: installs the package as a user would, and tests it, also on a Ray cluster.
pub(crate) fn run() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let (wheels, site) = (scratch.path().join("wheels"), scratch.path().join("site"));
    let (url, commit) = outside::last_commit()?;
    let pip = |arguments: &[&str]| {
        let mut pip = python("ray")?;
        pip.args(["-m", "pip"]).args(arguments).args(["--no-deps", "--no-cache-dir"]);
        anyhow::Ok(pip)
    };
    let mut build = pip(&["wheel", &format!("git+{url}@{commit}")])?;
    build.env("CARGO_TARGET_DIR", outside::target_folder()?).arg("--wheel-dir").arg(&wheels).run()?;
    let wheel = fs::read_dir(wheels)?.next().context("pip built no wheel")??.path();
    pip(&["install"])?.arg(wheel).arg("--target").arg(&site).run()?;

    let mut pytest = python("ray")?;
    pytest.args(["-m", "pytest", "--quiet", "crates/python/tests"]).env("PYTHONPATH", site);
    pytest.env("PYTHONDONTWRITEBYTECODE", "1").env_remove("BRISQ_BACKEND_DIR").run()?;
    // The workspace's own run sees an empty crate.
    cargo("clippy --package brisq-python --no-default-features --features extension -- -D warnings").run()
}

/// ruff on all Python, and mypy on what isn't a test.
pub(crate) fn lint() -> Result<()> {
    let mut files = files(&["py", "pyi"])?;
    // Given no files, ruff would choose its own, and mypy would fail.
    if !files.is_empty() {
        python("lint")?.args(["-m", "ruff", "check", "--no-cache", "--config", "ci/ruff.toml"]).args(&files).run()?;
    }
    files.retain(|file| !file.contains("/tests/"));
    if !files.is_empty() {
        python("lint")?.args(["-m", "mypy", "--config-file", "ci/mypy.ini"]).args(&files).run()?;
    }
    Ok(())
}
