//! Runs another target's programs on Linux x64.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::target::{Emulator, Target};
use crate::downloads::cached;
use crate::shell::{Run, command, require};

/// Rust's standard library takes its random bytes from a DLL that wine 8 lacks.
const RANDOM_BYTES: &str = "
    #include <windows.h>
    #include <ntsecapi.h>
    __declspec(dllexport) BOOL ProcessPrng(void *bytes, SIZE_T len) { return RtlGenRandom(bytes, len); }
";

/// A program of the target's, away from the checkout and from any plugins of the user's.
pub(super) fn program(target: &Target, file: &Path) -> Result<Command> {
    let architecture = target.triples[0].split('-').next().unwrap_or_default();
    let mut program = match target.emulator {
        None => command(file),
        Some(Emulator::Qemu) => {
            let qemu = format!("qemu-{architecture}");
            require(&qemu, "qemu-user")?;
            let mut qemu = command(qemu);
            qemu.arg("-L").arg(format!("/usr/{architecture}-linux-gnu")).arg(file);
            qemu
        }
        Some(Emulator::Wine) => {
            let mut wine = wine(&wine_prefix()?);
            wine.arg(file);
            wine
        }
    };
    program.current_dir(std::env::temp_dir()).env_remove("BRISQ_BACKEND_DIR");
    Ok(program)
}

fn wine(prefix: &Path) -> Command {
    let mut wine = command("wine");
    // Wine would offer to download .NET and a browser.
    wine.env("WINEPREFIX", prefix).env("WINEDEBUG", "-all").env("WINEDLLOVERRIDES", "mscoree,mshtml=");
    wine
}

fn wine_prefix() -> Result<PathBuf> {
    cached("wine", RANDOM_BYTES, |prefix| {
        require("wine", "wine wine64")?;
        wine(prefix).args(["wineboot", "--init"]).run()?;
        let (source, library) = (prefix.join("random.c"), prefix.join("drive_c/windows/system32/bcryptprimitives.dll"));
        if !library.exists() {
            std::fs::write(&source, RANDOM_BYTES)?;
            command("x86_64-w64-mingw32-gcc").arg("-shared").arg(source).arg("-o").arg(library).run()?;
        }
        Ok(())
    })
}
