//! Builds the library files that the loader's tests open.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX, EXE_SUFFIX};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// Not every way of running tests builds the examples, so they are built here.
static EXAMPLES: LazyLock<PathBuf> = LazyLock::new(|| {
    let profile = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--offline", "--examples", "-p", "tensor-ir", "--target-dir"]).arg(profile.parent().unwrap());
    succeed(cargo.args(profile.ends_with("release").then_some("--release")));
    profile.join("examples")
});

pub(crate) fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

pub(crate) fn example_library(name: &str) -> PathBuf {
    EXAMPLES.join(format!("{DLL_PREFIX}{name}{DLL_SUFFIX}"))
}

pub(crate) fn example_program(name: &str) -> PathBuf {
    EXAMPLES.join(format!("{name}{EXE_SUFFIX}"))
}

pub(crate) fn written(name: &str, text: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::write(&path, text).unwrap();
    path
}

pub(crate) fn compiled(name: &str, source: &str) -> PathBuf {
    let source = written(&format!("{name}.rs"), source);
    let library = source.with_file_name(format!("{DLL_PREFIX}{name}{DLL_SUFFIX}"));
    let rustc = std::env::var_os("RUSTC").unwrap_or("rustc".into());
    succeed(Command::new(rustc).args(["--crate-type=cdylib", "-o"]).args([&library, &source]));
    library
}
