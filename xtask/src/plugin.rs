//! `cargo xtask plugin`: builds a backend as a plugin file.

use std::env::consts::DLL_EXTENSION;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{Run, built_files, cargo};
use crate::workspace::Workspace;
use crate::{simt, sycl};

/// Builds `backends/NAME` with a cargo profile, and returns the file.
pub(crate) fn build(name: &str, profile: &str) -> Result<PathBuf> {
    let workspace = Workspace::read()?;
    let package = workspace.backend(name)?;
    let for_plugin = |action| {
        let mut cargo = cargo(action);
        cargo.args(["--features", "plugin", "--package", &package.name, "--profile", profile]);
        // An ordinary build writes a file of the same name with no entry point, so plugins get their own folder.
        cargo.arg("--target-dir").arg(workspace.target_folder.join("plugins"));
        cargo
    };
    let mut build = for_plugin("build --lib");
    if profile == "release" {
        prepare_release(name, &mut build)?;
    }
    let library = built_files(&mut build)?.into_iter().find(|file| file.extension() == Some(DLL_EXTENSION.as_ref()));
    let library = library
        .with_context(|| format!("{} makes no shared library; add \"cdylib\" to its crate-type", package.name))?;
    if name == "sycl" {
        sycl::build_library(&for_plugin("run --example sycl_source").read()?, &library)?;
    }
    Ok(library)
}

/// Gives a backend's release build what it embeds.
pub(crate) fn prepare_release(name: &str, build: &mut Command) -> Result<()> {
    if name == "cuda" && std::env::var_os("BRISQ_CUDA_PTX").is_none() {
        build.env("BRISQ_CUDA_PTX", simt::ptx()?);
    }
    Ok(())
}
