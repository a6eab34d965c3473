//! Packages of a chosen Debian release, unpacked into a folder and run from there. Nothing is installed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::downloads::cached;
use crate::shell::{Run, command};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

pub(crate) struct Unpacked {
    root: PathBuf,
}

impl Unpacked {
    /// Fetches x86-64 packages and all that they depend on, from the mirror that this system uses.
    pub(crate) fn fetch(release: &str, packages: &[&str]) -> Result<Self> {
        let root = cached(release, packages, |root| {
            let state = tempfile::tempdir()?;
            let state = state.path();
            fs::write(state.join("sources.list"), format!("deb [signed-by={KEYRING}] {} {release} main\n", mirror()?))?;
            for folder in ["lists/partial", "archives/partial", "empty"] {
                fs::create_dir_all(state.join(folder))?;
            }
            fs::write(state.join("status"), "")?;
            apt(state).arg("update").run()?;
            apt(state).args(["install", "--download-only", "--no-install-recommends"]).args(packages).run()?;
            for entry in fs::read_dir(state.join("archives"))? {
                let path = entry?.path();
                if path.extension() == Some("deb".as_ref()) {
                    command("dpkg-deb").arg("--extract").arg(path).arg(root).run()?;
                }
            }
            Ok(())
        })?;
        Ok(Self { root })
    }

    pub(crate) fn path(&self, relative: &str) -> PathBuf {
        self.root.join(relative)
    }

    /// One of the packages' programs, on their own C library, which may be newer than this system's.
    pub(crate) fn program(&self, name: &str) -> Command {
        let libraries = self.path("usr/lib/x86_64-linux-gnu");
        let mut program = command(libraries.join("ld-linux-x86-64.so.2"));
        program.arg("--library-path").arg(libraries).arg(self.path("usr/bin").join(name));
        program
    }
}

fn mirror() -> Result<String> {
    let mirrors = command("apt-get").args(["indextargets", "--format", "$(REPO_URI)", "Label: Debian"]).read()?;
    Ok(mirrors.lines().next().context("apt knows no Debian mirror; on Debian, run `apt-get update`")?.into())
}

/// apt-get with sources, lists and downloads of its own, and no package counted as installed.
fn apt(state: &Path) -> Command {
    let mut apt = command("apt-get");
    apt.args(["-qq", "-o", "Acquire::Languages=none"]);
    for (option, path) in [
        ("Etc::SourceList", "sources.list"),
        ("Etc::SourceParts", "empty"),
        ("State", ""),
        ("State::Status", "status"),
        ("Cache", ""),
    ] {
        apt.arg("-o").arg(format!("Dir::{option}={}", state.join(path).display()));
    }
    apt
}
