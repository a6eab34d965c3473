//! `cargo xtask python`: installs the Python package as a user would, and tests it, also on a Ray cluster.

use std::fs;

use anyhow::{Context, Result};

use crate::downloads::python;
use crate::shell::{Run, cargo, command, root};

pub(crate) fn run() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let (wheels, site) = (scratch.path().join("wheels"), scratch.path().join("site"));
    let commit = command("git").args(["rev-parse", "HEAD"]).read()?;
    let url = format!("git+file://{}@{}", root().display(), commit.trim());
    let pip = |arguments: &[&str]| {
        let mut pip = python("ray")?;
        pip.args(["-m", "pip"]).args(arguments).args(["--no-deps", "--no-cache-dir"]);
        anyhow::Ok(pip)
    };
    pip(&["wheel", &url])?.arg("--wheel-dir").arg(&wheels).run()?;
    let wheel = fs::read_dir(wheels)?.next().context("pip built no wheel")??.path();
    pip(&["install"])?.arg(wheel).arg("--target").arg(&site).run()?;

    let mut pytest = python("ray")?;
    pytest.args(["-m", "pytest", "--quiet", "crates/python/tests"]).env("PYTHONPATH", site);
    pytest.env("PYTHONDONTWRITEBYTECODE", "1").env_remove("BRISQ_BACKEND_DIR").run()?;
    // The workspace's own run sees an empty crate.
    cargo("clippy --package brisq-python --no-default-features --features extension -- -D warnings").run()
}
