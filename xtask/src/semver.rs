//! `cargo xtask semver`: holds the libraries that are meant for users to the API of the last release.

use std::env::consts::EXE_SUFFIX;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value as Json;

use crate::downloads::cached;
use crate::shell::{Run, cargo, cargo_like, command, copy_into, root};
use crate::workspace::Workspace;

/// The commit whose public API must keep working.
const LAST_RELEASE: &str = "984af4a";
/// The other crates are internal. `crates/tools/tests/tools/documented.rs` guards the items of theirs that the manual
/// names.
const PUBLIC_CRATES: [&str; 4] = ["brisq", "brisq-hub", "brisq-server", "tensor-ir"];
const TOOL: &str = "cargo-semver-checks@0.51.0";
const RUSTDOC_FLAGS: &str =
    "-Zunstable-options --output-format=json --document-private-items --document-hidden-items --cap-lints=allow";

pub(crate) fn run() -> Result<()> {
    let workspace = Workspace::read()?;
    let tool = tool(&workspace)?;
    let scratch = tempfile::tempdir()?;
    let archive = scratch.path().join("released.tar");
    let released = scratch.path().join("released");
    let mut git = command("git");
    git.args(["archive", LAST_RELEASE, "--output"])
        .arg(&archive)
        .run()
        .context("the history is cut short; fetch all of it")?;
    fs::create_dir(&released)?;
    command("tar").arg("-xf").arg(&archive).arg("-C").arg(&released).run()?;

    let before = scratch.path().join("before");
    let after = scratch.path().join("after");
    describe(&released, &before, &workspace)?;
    describe(root(), &after, &workspace)?;
    let mut broken = Vec::new();
    for file in fs::read_dir(&before)? {
        let name = file?.file_name();
        println!("{}", name.display());
        forget_moved_items(&before.join(&name), &after.join(&name))?;
        // Whatever the version numbers say, nothing may break.
        let mut check = cargo_like(&tool, "semver-checks --release-type minor --baseline-rustdoc");
        if !check.arg(before.join(&name)).arg("--current-rustdoc").arg(after.join(&name)).status()?.success() {
            broken.push(name);
        }
    }
    ensure!(broken.is_empty(), "these no longer offer all that {LAST_RELEASE} did: {broken:?}");
    Ok(())
}

/// The tool can't follow a re-export into another crate, and would report an item that has moved there as missing. So
/// such items are taken out of the release's description. `crates/brisq/tests/brisq/reexports.rs` guards them.
fn forget_moved_items(released: &Path, current: &Path) -> Result<()> {
    let current: Json = serde_json::from_slice(&fs::read(current)?)?;
    let mut moved = Vec::new();
    for id in root_items(&current)? {
        let reexport = &current["index"][id.to_string()]["inner"]["use"];
        if reexport.is_object() && current["index"][reexport["id"].to_string()].is_null() {
            moved.push(&reexport["name"]);
        }
    }

    let mut description: Json = serde_json::from_slice(&fs::read(released)?)?;
    let mut items = root_items(&description)?.clone();
    items.retain(|id| !moved.contains(&&description["index"][id.to_string()]["inner"]["use"]["name"]));
    let root = description["root"].to_string();
    description["index"][root]["inner"]["module"]["items"] = items.into();
    Ok(fs::write(released, description.to_string())?)
}

fn root_items(description: &Json) -> Result<&Vec<Json>> {
    let root = &description["index"][description["root"].to_string()];
    root["inner"]["module"]["items"].as_array().context("rustdoc's JSON has no root module")
}

/// No registry that we use has it built. Optimising it would take longer than running it does.
fn tool(workspace: &Workspace) -> Result<PathBuf> {
    let prefix = cached("semver-checks", TOOL, |prefix| {
        let mut install = cargo(&format!("install --locked --debug {TOOL} --root"));
        install.arg(prefix).arg("--target-dir").arg(workspace.target_folder.join("semver-tool"));
        install.env("CARGO_PROFILE_DEV_DEBUG", "false").env("CARGO_INCREMENTAL", "0").run()
    })?;
    Ok(prefix.join(format!("bin/cargo-semver-checks{EXE_SUFFIX}")))
}

/// Puts rustdoc's JSON for each public crate of a checkout into `folder`. Left to itself, the tool would compile every
/// library's dependencies apart, and twice.
fn describe(checkout: &Path, folder: &Path, workspace: &Workspace) -> Result<()> {
    let target = workspace.target_folder.join("semver");
    let in_checkout = |arguments| {
        let mut cargo = cargo(arguments);
        // Rustdoc's JSON is unstable.
        cargo.current_dir(checkout).env("RUSTC_BOOTSTRAP", "1").env("RUSTDOCFLAGS", RUSTDOC_FLAGS);
        cargo.env("CARGO_TARGET_DIR", &target).env("CARGO_INCREMENTAL", "0");
        cargo
    };
    // Cargo goes by dates, and would take one checkout's crates for the other's.
    in_checkout("clean --quiet --workspace").run()?;
    in_checkout("clean --quiet --doc").run()?;
    let packages = PUBLIC_CRATES.map(|name| format!("--package={name}"));
    in_checkout("doc --quiet --locked --no-deps --all-features").args(packages).run()?;
    for file in fs::read_dir(target.join("doc"))? {
        let file = file?.path();
        if file.extension() == Some("json".as_ref()) {
            copy_into(&file, folder)?;
        }
    }
    Ok(())
}
