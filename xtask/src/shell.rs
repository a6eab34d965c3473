//! Running other programs, with errors that say which one failed.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// The repository's top folder.
pub(crate) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies inside the repository")
}

/// A program that runs in the repository's top folder, with no input.
pub(crate) fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root()).stdin(Stdio::null());
    command
}

/// Cargo, with arguments that are separated by spaces.
pub(crate) fn cargo(arguments: &str) -> Command {
    cargo_like(env!("CARGO"), arguments)
}

/// A program that runs cargo for us, such as cargo-zigbuild.
pub(crate) fn cargo_like(program: impl AsRef<OsStr>, arguments: &str) -> Command {
    let mut cargo = command(program);
    // `cargo run` sets these for xtask. Some build scripts watch them, and would run again.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo.args(arguments.split_whitespace());
    cargo
}

/// Ways to run a command that must succeed.
pub(crate) trait Run {
    /// Lets it print.
    fn run(&mut self) -> Result<()>;
    /// Returns its standard output.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        self.stdout(Stdio::inherit()).read().map(drop)
    }

    fn read(&mut self) -> Result<String> {
        let words: Vec<_> =
            [self.get_program()].into_iter().chain(self.get_args()).map(OsStr::to_string_lossy).collect();
        let line = words.join(" ");
        let output = self.stderr(Stdio::inherit()).output().with_context(|| format!("can't start `{line}`"))?;
        ensure!(output.status.success(), "`{line}` ended with {}", output.status);
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// Fails with advice unless a program is installed. `packages` are Debian's.
pub(crate) fn require(program: &str, packages: &str) -> Result<()> {
    let advice = || format!("{program} is missing; on Debian, run `apt-get install {packages}`");
    command(program).arg("--version").output().map(drop).ok().with_context(advice)
}

/// A library or a program that cargo made.
pub(crate) struct Artifact {
    /// Its package's.
    pub(crate) folder: PathBuf,
    pub(crate) files: Vec<PathBuf>,
}

/// Runs a cargo build, and returns what it made, in order.
pub(crate) fn artifacts(build: &mut Command) -> Result<Vec<Artifact>> {
    let artifact = |message: Value| {
        let manifest: PathBuf = serde_json::from_value(message["manifest_path"].clone())?;
        Ok(Artifact {
            folder: manifest.with_file_name(""),
            files: serde_json::from_value(message["filenames"].clone())?,
        })
    };
    let messages = build.arg("--message-format=json-render-diagnostics").read()?;
    let messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    messages.filter(|message| message["reason"] == "compiler-artifact").map(artifact).collect()
}

/// Runs a cargo build, and returns the files of the last target that it made.
pub(crate) fn built_files(build: &mut Command) -> Result<Vec<PathBuf>> {
    Ok(artifacts(build)?.pop().context("cargo built nothing")?.files)
}

/// Prints a step's name, runs it, and prints its time.
pub(crate) fn step(name: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
    println!("==> {name}");
    let start = Instant::now();
    let result = work();
    println!(
        "<== {name}: {} in {:.1} s",
        if result.is_ok() { "passed" } else { "FAILED" },
        start.elapsed().as_secs_f32()
    );
    result.with_context(|| format!("the step \"{name}\" failed"))
}

/// Copies a file into a folder, which is made if need be, and returns the copy.
pub(crate) fn copy_into(file: &Path, folder: &Path) -> Result<PathBuf> {
    fs::create_dir_all(folder)?;
    let copy = folder.join(file.file_name().unwrap_or_default());
    fs::copy(file, &copy).with_context(|| format!("can't copy {}", file.display()))?;
    Ok(copy)
}
