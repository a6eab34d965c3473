//! The checks on what is published: its dependencies, its packages and its workflow.

use std::path::PathBuf;

use anyhow::Result;

use crate::dist::generated::WORKFLOW;
use crate::downloads::conda;
use crate::shell::{Run, cargo, cargo_like, command};
use crate::workspace::Workspace;

/// Advisories are left out: they change with no commit, and their database must be fetched.
pub(crate) fn deny() -> Result<()> {
    cargo_like(linter("cargo-deny")?, "--locked check --hide-inclusion-graph bans licenses sources").run()
}

/// Packs every crate as `cargo publish` would, which needs each dependency to be publishable too.
pub(crate) fn package() -> Result<()> {
    cargo("package --locked --no-verify --allow-dirty --quiet").args(Workspace::read()?.published()).run()
}

pub(crate) fn lint_workflow() -> Result<()> {
    command(linter("actionlint")?).arg("-shellcheck").arg(linter("shellcheck")?).arg(WORKFLOW).run()
}

fn linter(name: &str) -> Result<PathBuf> {
    Ok(conda("linters", &["actionlint=1.7", "cargo-deny=0.19", "shellcheck=0.11"])?.join("bin").join(name))
}
