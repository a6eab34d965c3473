//! `cargo xtask arm`: the CPU backend's Arm levels against the conformance suite, under qemu.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::downloads::cached;
use crate::shell::{Run, cargo, command, step};

const TARGET: &str = "aarch64-unknown-linux-gnu";
const LINKER: &str = "aarch64-linux-gnu-gcc";
const QEMU: &str = "qemu-aarch64";
/// Where Debian keeps the target's C library.
const C_LIBRARY: &str = "/usr/aarch64-linux-gnu";
/// qemu's processors, and the level that each must choose.
const PROCESSORS: [(&str, &str); 3] = [("cortex-a53", "neon"), ("cortex-a76", "dotprod"), ("max", "i8mm")];

pub(crate) fn run() -> Result<()> {
    for tool in [LINKER, QEMU] {
        let advice = "on Debian, install qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross";
        command(tool).arg("--version").read().with_context(|| format!("{tool} is missing; {advice}"))?;
    }
    let mut flags = vec!["--cfg=brisq_emulated".to_owned()];
    if !has_target()? {
        flags.push(format!("--sysroot={}", sysroot()?.display()));
    }
    let cross = |subcommand: &str, arguments: &str| {
        let mut cargo = cargo(&format!("{subcommand} --package brisq-cpu --target {TARGET} {arguments}"));
        cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")).env(target_setting("LINKER"), LINKER);
        cargo
    };

    step("clippy for Arm", || cross("clippy", "--lib -- -D warnings").run())?;
    step("a build for Arm", || cross("build", "--example cpu_plugin --test conformance").run())?;
    for (processor, level) in PROCESSORS {
        let mut tests = cross("test", "--test conformance");
        tests.env(target_setting("RUNNER"), format!("{QEMU} -L {C_LIBRARY} -cpu {processor}"));
        step(&format!("{level} on {processor}"), || tests.env("BRISQ_TEST_BEST_LEVEL", level).run())?;
    }
    Ok(())
}

fn target_setting(name: &str) -> String {
    format!("CARGO_TARGET_{}_{name}", TARGET.to_uppercase().replace('-', "_"))
}

/// Whether the toolchain has the target's standard library, or rustup can add it.
fn has_target() -> Result<bool> {
    let folder = command("rustc").args(["--print", "target-libdir", "--target", TARGET]).read()?;
    let add = || command("rustup").args(["target", "add", TARGET]).output().is_ok_and(|output| output.status.success());
    Ok(Path::new(folder.trim()).is_dir() || add())
}

/// Builds the standard library from conda-forge's copy of its source. Only this step uses unstable features.
fn sysroot() -> Result<PathBuf> {
    let compiler = command("rustc").arg("--version").read()?;
    let version = compiler.split_whitespace().nth(1).context("rustc gave no version")?;
    cached("arm-sysroot", &compiler, |sysroot| {
        let work = tempfile::tempdir()?;
        let source = work.path().join("source");
        let mut download = command("micromamba");
        download.args(["create", "--quiet", "--yes", "--no-deps", "--channel", "conda-forge", "--prefix"]);
        download.arg(&source).arg(format!("rust-src={version}")).run().with_context(|| {
            format!(
                "Rust's standard library for Arm is missing; run `rustup target add {TARGET}`, or install micromamba"
            )
        })?;
        build_std(work.path(), &source.join("lib/rustlib/src/rust/library"))?.run()?;

        let libraries = sysroot.join(format!("lib/rustlib/{TARGET}/lib"));
        fs::create_dir_all(&libraries)?;
        for entry in fs::read_dir(work.path().join(format!("target/{TARGET}/release/deps")))? {
            let entry = entry?;
            if entry.path().extension().is_some_and(|extension| extension == "rlib") {
                fs::copy(entry.path(), libraries.join(entry.file_name()))?;
            }
        }
        Ok(())
    })
}

/// The build of an empty package in `folder`, which leaves the standard library among its dependencies.
fn build_std(folder: &Path, library: &Path) -> Result<Command> {
    let manifest = "[package]\nname = 'empty'\nedition = '2024'\n[lib]\npath = 'empty.rs'\n[workspace]\n";
    fs::write(folder.join("Cargo.toml"), manifest)?;
    fs::write(folder.join("empty.rs"), "")?;
    let mut build = cargo(&format!("build --release -Zbuild-std=std,test --target {TARGET} --target-dir target"));
    build.current_dir(folder).env("RUSTC_BOOTSTRAP", "1").env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "1");
    // Cargo's only way to take the source from outside the toolchain, which may be read-only.
    build.env("__CARGO_TESTS_ONLY_SRC_ROOT", library);
    Ok(build)
}
