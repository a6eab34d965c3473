//! `cargo xtask tidy`: the repository's own rules. Each rule is a function from plain data to a list of problems.

mod crates;
mod lengths;
mod links;

use std::fs;

use anyhow::{Context, Result, ensure};

use crate::shell::{Run, cargo, root};
use crate::workspace::{Workspace, files};

pub(crate) fn run() -> Result<()> {
    let read = |path: &str| fs::read_to_string(root().join(path)).with_context(|| format!("can't read {path}"));
    let packages = Workspace::read()?.packages;
    let bare_tree = cargo("tree --package brisq-cli --no-default-features --edges no-dev --prefix none").read()?;

    let mut problems = crates::check(&packages);
    problems.extend(crates::check_bare_build(&packages, &bare_tree));
    problems.extend(crates::check_cargo_run(&packages));
    problems.extend(crate::dist::generated::check()?);
    for path in files(&["md"])? {
        problems.extend(links::check(&path, &read(&path)?, &|target| links::Target::read(&root().join(target))));
    }
    for path in files(lengths::SOURCE_EXTENSIONS)? {
        problems.extend(lengths::check(&path, &read(&path)?));
    }
    ensure!(problems.is_empty(), "the repository is untidy:\n  {}", problems.join("\n  "));
    Ok(())
}
