//! `cargo xtask gpu-kit`: packs a folder that checks, tunes and times brisq on a rented GPU. See `docs/gpu-kit.md`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};

use crate::shell::{Run, artifacts, cargo, command, copy_into, root};
use crate::workspace::Workspace;
use crate::{opencl, plugin, vulkan};

const MOST_BYTES: u64 = 40_000_000;
const PROGRAMS: [&str; 2] = ["brisq", "xtask"];
const FEATURES: &str = "brisq-cli/cuda,brisq-cli/opencl,brisq-cli/rocm";

/// Packs the kit, and returns its folder.
pub(crate) fn pack() -> Result<PathBuf> {
    let target_folder = Workspace::read()?.target_folder;
    let mut build = cargo("build --locked --package brisq-cli --package xtask --release");
    build.args(["--features", FEATURES]);
    plugin::prepare_release("cuda", &mut build)?;

    let kit = target_folder.join("gpu-kit");
    fill(&kit, &mut build)?;
    let bytes = size(&kit)?;
    ensure!(bytes < MOST_BYTES, "{} has {bytes} bytes, and must stay under {MOST_BYTES}", kit.display());
    Ok(kit)
}

/// Runs all three steps in small, with an unoptimised build, on the stand-in for CUDA and on software drivers.
pub(crate) fn rehearse() -> Result<()> {
    let target_folder = Workspace::read()?.target_folder;
    // These tests build the stand-in.
    cargo("test --workspace --test cuda -- --include-ignored a_warm_run").run()?;
    let mut build = cargo("build --package brisq-cli --package xtask");
    build.args(["--features", FEATURES]);
    let kit = target_folder.join("gpu-kit-rehearsal");
    fill(&kit, &mut build)?;

    let mut script = command("python3");
    script.arg(kit.join("run.py")).arg("--out").arg(kit.join("report"));
    script.args(["--rehearse", "check", "tune", "compare"]);
    opencl::give_driver(&mut script)?;
    vulkan::give_lavapipe(&mut script)?;
    let given = script.get_envs().find(|(name, _)| *name == "LD_LIBRARY_PATH").and_then(|(_, value)| value);
    let mut libraries = vec![target_folder.join("tmp/stand-in")];
    libraries.extend(given.map(PathBuf::from));
    script.env("LD_LIBRARY_PATH", std::env::join_paths(libraries)?).run()
}

fn fill(kit: &Path, build: &mut std::process::Command) -> Result<()> {
    let built: Vec<PathBuf> = artifacts(build)?.into_iter().flat_map(|artifact| artifact.files).collect();
    if kit.exists() {
        fs::remove_dir_all(kit).with_context(|| format!("can't remove the old {}", kit.display()))?;
    }
    fs::create_dir_all(kit)?;
    // The programs would take most of the limit as they are. The script unpacks them.
    let mut tar = command("tar");
    tar.arg("--create").arg("--gzip").arg("--file").arg(kit.join("programs.tar.gz"));
    for program in PROGRAMS {
        let folder = built.iter().rfind(|file| file.ends_with(program)).and_then(|file| file.parent());
        let folder = folder.with_context(|| format!("cargo made no {program}; the kit is packed on Linux"))?;
        tar.arg("--directory").arg(folder).arg(program);
    }
    tar.run()?;
    copy_files(&root().join("ci/gpu_kit"), kit)?;
    copy_into(&root().join("docs/gpu-kit.md"), kit)?;
    copy_models(&kit.join("models"))
}

/// Each small model that has a known perplexity, in one container.
fn copy_models(to: &Path) -> Result<()> {
    let from = root().join("testdata/models");
    copy_into(&from.join("text.txt"), to)?;
    let list = copy_into(&from.join("perplexity.json"), to)?;
    let perplexities: Map<String, Value> = serde_json::from_slice(&fs::read(list)?)?;
    for name in perplexities.keys() {
        let gguf = from.join(format!("{name}.gguf"));
        if gguf.exists() {
            copy_into(&gguf, to)?;
        } else {
            copy_files(&from.join(name), &to.join(name))?;
        }
    }
    // This one has rotated weights, as Bonsai 2 has.
    copy_into(&from.join("qwen35.hadamard.gguf"), to)?;
    Ok(())
}

fn copy_files(from: &Path, to: &Path) -> Result<()> {
    for entry in fs::read_dir(from).with_context(|| format!("can't read {}", from.display()))? {
        let path = entry?.path();
        if path.is_file() {
            copy_into(&path, to)?;
        }
    }
    Ok(())
}

fn size(path: &Path) -> Result<u64> {
    if path.is_file() {
        return Ok(path.metadata()?.len());
    }
    fs::read_dir(path)?.map(|entry| size(&entry?.path())).sum()
}
