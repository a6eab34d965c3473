//! An archive as a user has it, and the checks on it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use super::order::Order;
use super::target::Linker;
use super::{archive, compile, emulator, make, reference};
use crate::shell::{Run, command, root};

pub(super) struct Unpacked {
    order: Order,
    pub(super) archive_bytes: u64,
    pub(super) top: PathBuf,
    _scratch: tempfile::TempDir,
}

impl Unpacked {
    pub(super) fn new(order: Order) -> Result<Self> {
        let (out, scratch) = (tempfile::tempdir()?, tempfile::tempdir()?);
        let archive = make(&Order { out: Some(out.path().into()), ..order.clone() })?;
        let top = archive::unpack(&archive, scratch.path())?;
        let plugins = archive::files(&top)?
            .iter()
            .filter(|file| file.starts_with("lib/brisq/") && compile::is_shared(file.as_ref()))
            .count();
        ensure!(plugins == order.plugins().count(), "{} has {plugins} plugins", order.name());
        let unpacked = Self { order, archive_bytes: fs::metadata(archive)?.len(), top, _scratch: scratch };
        unpacked.needs_no_newer_glibc()?;
        Ok(unpacked)
    }

    pub(super) fn brisq(&self, arguments: &str) -> Result<Command> {
        let file = if self.order.target.is_windows() { "bin/brisq.exe" } else { "bin/brisq" };
        let mut brisq = emulator::program(self.order.target, &self.top.join(file))?;
        brisq.args(arguments.split(' '));
        Ok(brisq)
    }

    /// For an archive with `cpu`.
    pub(super) fn works(&self) -> Result<()> {
        self.loads_its_plugins()?;
        self.gives_the_reference_perplexities()?;
        // The reference models have only a few of the weight types.
        self.brisq("devices --check --device cpu --only /matrix")?.run()?;
        self.serves_a_c_program()
    }

    fn serves_a_c_program(&self) -> Result<()> {
        let Linker::Gcc { prefix, .. } = self.order.target.linker else { return Ok(()) };
        let chat = self.top.join("bin/chat.exe");
        let mut gcc = command(format!("{prefix}-gcc"));
        gcc.current_dir(&self.top).arg(root().join("crates/capi/examples/chat.c")).arg("-o").arg(&chat);
        gcc.args(["-Iinclude", "-Llib", "-lbrisq", "-Wl,-rpath,$ORIGIN/../lib"]).run()?;

        let model = reference::file("qwen3-q2_0.gguf");
        let from_c = emulator::program(self.order.target, &chat)?.arg(&model).arg("Why?").read()?;
        let from_command = self.brisq("run --temp 0 -n 100 -p Why? -m")?.arg(&model).read()?;
        // C's standard output changes line ends on Windows.
        let [from_c, from_command] = [from_c, from_command].map(|text| text.replace('\r', "").trim().to_owned());
        ensure!(!from_c.is_empty() && from_c == from_command, "C got {from_c:?}, but the command {from_command:?}");
        Ok(())
    }

    fn binaries(&self) -> Result<impl Iterator<Item = PathBuf>> {
        let files = archive::files(&self.top)?.into_iter().map(|file| self.top.join(file));
        Ok(files.filter(|file| compile::is_shared(file) || file.ends_with("bin/brisq")))
    }

    fn needs_no_newer_glibc(&self) -> Result<()> {
        let minor = |version: &str| version.split('.').nth(1)?.parse::<u32>().ok();
        let Some(glibc) = self.order.target.glibc() else { return Ok(()) };
        for file in self.binaries()? {
            let needs = command("readelf").arg("--version-info").arg(&file).read()?;
            let newest = needs.split_whitespace().filter_map(|word| minor(word.strip_prefix("GLIBC_")?)).max();
            ensure!(newest.is_some() && newest <= minor(glibc), "{} needs more than glibc {glibc}", file.display());
        }
        Ok(())
    }

    /// Symbols are stripped, but the kernels' panics name their source files.
    pub(super) fn has_cpu_kernels(&self) -> Result<bool> {
        let mut grep = command("grep");
        Ok(grep
            .args(["--quiet", "--fixed-strings", "backends/cpu/src/matmul"])
            .args(self.binaries()?)
            .status()?
            .success())
    }

    /// A plugin that has been loaded either offers a device, or says that its backend has none.
    pub(super) fn loads_its_plugins(&self) -> Result<()> {
        for backend in self.order.plugins().filter_map(|backend| backend.split('-').next()) {
            let output = self.brisq(&format!("devices --check --only no-case --device {backend}"))?.output()?;
            let said = String::from_utf8_lossy(&output.stderr);
            ensure!(matches!(output.status.code(), Some(0 | 1)), "{backend} ended with {}: {said}", output.status);
            ensure!(!said.contains(&format!("there is no {backend} backend")), "{said}");
        }
        Ok(())
    }

    fn gives_the_reference_perplexities(&self) -> Result<()> {
        let check = |model: &String| reference::check(&mut self.brisq("perplexity --device cpu")?, model);
        reference::models()?.iter().try_for_each(check)
    }
}
