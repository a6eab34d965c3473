//! What any build for another target needs: Rust's standard library, and cargo's settings.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::downloads::cached;
use crate::shell::{Run, cargo, command};

/// This machine's triple.
pub(crate) fn host() -> Result<String> {
    Ok(command("rustc").args(["--print", "host-tuple"]).read()?.trim().to_owned())
}

/// The variable for one of cargo's settings for a target, such as `LINKER`.
pub(crate) fn target_setting(triple: &str, name: &str) -> String {
    format!("CARGO_TARGET_{}_{name}", triple.to_uppercase().replace('-', "_"))
}

/// Has rustup add the target's standard library, or else builds it, and then returns the flag that rustc needs.
pub(crate) fn standard_library(triple: &str) -> Result<Option<String>> {
    let folder = command("rustc").args(["--print", "target-libdir", "--target", triple]).read()?;
    if Path::new(folder.trim()).is_dir() || command("rustup").args(["target", "add", triple]).read().is_ok() {
        return Ok(None);
    }
    let advice = format!("Rust's standard library for {triple} is missing; run `rustup target add {triple}`");
    // MinGW's has start-up objects, which cargo doesn't build.
    ensure!(!triple.contains("-windows-"), advice);
    let sysroot = sysroot(triple).with_context(|| format!("{advice}, or install micromamba"))?;
    Ok(Some(format!("--sysroot={}", sysroot.display())))
}

/// Builds the standard library from conda-forge's copy of its source. Only this step uses unstable features.
fn sysroot(triple: &str) -> Result<PathBuf> {
    let compiler = command("rustc").arg("--version").read()?;
    let version = compiler.split_whitespace().nth(1).context("rustc gave no version")?;
    cached(triple, &compiler, |sysroot| {
        let work = tempfile::tempdir()?;
        let source = work.path().join("source");
        let mut download = command("micromamba");
        download.args(["create", "--quiet", "--yes", "--no-deps", "--channel", "conda-forge", "--prefix"]);
        download.arg(&source).arg(format!("rust-src={version}")).run()?;
        build_std(triple, work.path(), &source.join("lib/rustlib/src/rust/library"))?.run()?;

        let libraries = sysroot.join(format!("lib/rustlib/{triple}/lib"));
        fs::create_dir_all(&libraries)?;
        for entry in fs::read_dir(work.path().join(format!("target/{triple}/release/deps")))? {
            let entry = entry?;
            if entry.path().extension().is_some_and(|extension| extension == "rlib") {
                fs::copy(entry.path(), libraries.join(entry.file_name()))?;
            }
        }
        Ok(())
    })
}

/// The build of an empty package in `folder`, which leaves the standard library among its dependencies.
fn build_std(triple: &str, folder: &Path, library: &Path) -> Result<Command> {
    let manifest = "[package]\nname = 'empty'\nedition = '2024'\n[lib]\npath = 'empty.rs'\n[workspace]\n";
    fs::write(folder.join("Cargo.toml"), manifest)?;
    fs::write(folder.join("empty.rs"), "")?;
    let mut build = cargo(&format!("build --release -Zbuild-std=std,test --target {triple} --target-dir target"));
    build.current_dir(folder).env("RUSTC_BOOTSTRAP", "1");
    // Cargo's only way to take the source from outside the toolchain, which may be read-only.
    build.env("__CARGO_TESTS_ONLY_SRC_ROOT", library);
    Ok(build)
}
