//! `cargo xtask outside`: new projects, away from the checkout, that depend on its last commit by git URL.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::plugin;
use crate::shell::{Run, built_files, cargo, command, copy_into, root, step};
use crate::vulkan::give_lavapipe;
use crate::workspace::Workspace;

const ANSWER: &str = "ci/answer.rs";
const OWN_GRAPH: &str = "crates/tensor-ir/examples/own_graph.rs";

pub(crate) fn run() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let project =
        |name: &str, dependency, features, source| build(&scratch.path().join(name), dependency, features, source);

    let mut on_cpu = String::new();
    step("a project on brisq", || {
        let program = project("whole", "brisq", "", ANSWER)?;
        ensure!(cpu_symbols(&program)? > 0, "the symbols don't show the CPU backend even where it is linked");
        on_cpu = answer(&program, "cpu").read()?;
        ensure!(!on_cpu.trim().is_empty(), "the model generated nothing");
        Ok(())
    })?;
    step("a project on tensor-ir alone", || {
        let program = project("graph", "tensor-ir", "", OWN_GRAPH)?;
        let printed = away(&program).arg(plugin::build("cpu", "dev")?).read()?;
        ensure!(printed.contains("gives [2.5, 4.5, 6.5, 14.5]"), "{OWN_GRAPH} printed {printed}");
        Ok(())
    })?;
    step("a project with only the Vulkan plugin", || {
        let program = project("bare", "brisq", ", default-features = false", ANSWER)?;
        let symbols = cpu_symbols(&program)?;
        ensure!(symbols == 0, "without default features, a program has {symbols} symbols of the CPU backend");
        copy_into(&plugin::build("vulkan", "dev")?, &program.with_file_name(""))?;
        ensure!(!answer(&program, "cpu").output()?.status.success(), "without a CPU backend, the CPU answered");
        let on_vulkan = give_lavapipe(&mut answer(&program, "vulkan"))?.read()?;
        ensure!(on_vulkan == on_cpu, "Vulkan answered {on_vulkan:?}, but the CPU {on_cpu:?}");
        Ok(())
    })
}

/// The repository's git URL, and its last commit.
pub(crate) fn last_commit() -> Result<(String, String)> {
    let commit = command("git").args(["rev-parse", "HEAD"]).read()?;
    Ok((format!("file://{}", root().display()), commit.trim().into()))
}

/// Builds of that commit share this folder, and so compile a dependency once.
pub(crate) fn target_folder() -> Result<PathBuf> {
    Ok(Workspace::read()?.target_folder.join("outside"))
}

/// Makes a project of one source file and one dependency, and returns its program, alone in a folder.
fn build(folder: &Path, dependency: &str, settings: &str, source: &str) -> Result<PathBuf> {
    let (url, commit) = last_commit()?;
    cargo("new --quiet --vcs none").arg(folder).current_dir(std::env::temp_dir()).run()?;
    fs::copy(root().join(source), folder.join("src/main.rs")).context(source.to_owned())?;
    let manifest = fs::read_to_string(folder.join("Cargo.toml"))?;
    let line = format!("{dependency} = {{ git = {url:?}, rev = {commit:?}{settings} }}");
    fs::write(folder.join("Cargo.toml"), format!("{manifest}{line}\n"))?;

    let mut build = cargo("build --config profile.dev.debug=false --target-dir");
    let built = built_files(build.arg(target_folder()?).current_dir(folder))?;
    copy_into(built.first().context("cargo built no program")?, &folder.join("alone"))
}

fn cpu_symbols(program: &Path) -> Result<usize> {
    Ok(command("nm").arg(program).read()?.lines().filter(|symbol| symbol.contains("brisq_cpu")).count())
}

fn answer(program: &Path, device: &str) -> Command {
    let mut answer = away(program);
    answer.arg(root().join("testdata/models/llama.gguf")).args([device, "Once upon a time"]);
    answer
}

fn away(program: &Path) -> Command {
    let mut away = command(program);
    away.current_dir(std::env::temp_dir()).env_remove("BRISQ_BACKEND_DIR");
    away
}
