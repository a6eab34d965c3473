//! The checks on what is published: its dependencies, its API and its workflow.

use std::env::consts::EXE_SUFFIX;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::dist::generated::WORKFLOW;
use crate::downloads::{cached, conda};
use crate::shell::{Run, cargo, cargo_like, command};
use crate::workspace::Workspace;

/// The commit whose public API must keep working.
const LAST_RELEASE: &str = "94895e4";
const SEMVER_CHECKS: &str = "cargo-semver-checks@0.51.0";
/// The libraries of that release. Crates that came later have no promise to keep yet.
const RELEASED: &str = "tensor-ir brisq brisq-conformance brisq-cpu brisq-cuda brisq-formats brisq-gpu brisq-grammar \
                        brisq-hub brisq-image brisq-models brisq-opencl brisq-quant brisq-rocm brisq-server \
                        brisq-simt brisq-text brisq-tools brisq-vulkan";

/// Advisories are left out: they change with no commit, and their database must be fetched.
pub(crate) fn deny() -> Result<()> {
    cargo_like(linter("cargo-deny")?, "--locked check --hide-inclusion-graph bans licenses sources").run()
}

/// Packs every crate as `cargo publish` would, which needs each dependency to be publishable too.
pub(crate) fn package() -> Result<()> {
    let mut package = cargo("package --workspace --locked --no-verify --allow-dirty --quiet");
    package
        .args(
            Workspace::read()?
                .packages
                .iter()
                .filter(|package| !package.is_published)
                .map(|package| format!("--exclude={}", package.name)),
        )
        .run()
}

pub(crate) fn lint_workflow() -> Result<()> {
    command(linter("actionlint")?).arg("-shellcheck").arg(linter("shellcheck")?).arg(WORKFLOW).run()
}

fn linter(name: &str) -> Result<PathBuf> {
    Ok(conda("linters", &["actionlint=1.7", "cargo-deny=0.19", "shellcheck=0.11"])?.join("bin").join(name))
}

pub(crate) fn semver() -> Result<()> {
    command("git").args(["cat-file", "-e", LAST_RELEASE]).run().context("the history is cut short; fetch all of it")?;
    // No registry that we use has it built. Optimising it would take longer than running it does.
    let tool = cached("semver-checks", SEMVER_CHECKS, |prefix| {
        let mut install = cargo(&format!("install --locked --debug {SEMVER_CHECKS} --root"));
        install.arg(prefix).arg("--target-dir").arg(Workspace::read()?.target_folder.join("semver-tool"));
        install.env("CARGO_PROFILE_DEV_DEBUG", "false").env("CARGO_INCREMENTAL", "0").run()
    })?;
    let program = tool.join(format!("bin/cargo-semver-checks{EXE_SUFFIX}"));
    // Whatever the version numbers say, nothing may break.
    let mut check = cargo_like(program, "semver-checks --release-type minor --baseline-rev");
    check.arg(LAST_RELEASE).args(RELEASED.split_whitespace().flat_map(|package| ["--package", package])).run()
}
