//! Packs a folder with its checksums, and unpacks it again.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use super::order::Order;
use crate::shell::{Run, command, require};

const CHECKSUMS: &str = "SHA256SUMS";

/// Packs `folder` into an archive beside it, and writes the archive's checksum beside that. Returns their names.
pub(super) fn pack(order: &Order, folder: &Path) -> Result<[String; 2]> {
    fs::write(folder.join(CHECKSUMS), checksums(folder, &files(folder)?)?)?;
    let (parent, top) = (folder.parent().context("the folder has no parent")?, order.name());
    let name = format!("{top}.{}", if order.target.is_windows() { "zip" } else { "tar.gz" });
    let level = if order.unoptimised { "-1" } else { "-9" };

    let (program, options) = if cfg!(windows) {
        ("tar", vec!["-acf".into()])
    } else if order.target.is_windows() {
        require("zip", "zip")?;
        ("zip", vec!["-qrX".into(), level.into()])
    } else {
        // Without these, unpacking as root would give the files to whoever has the builder's user id.
        let is_gnu = command("tar").arg("--version").read()?.contains("GNU");
        let owner = if is_gnu { "--owner=0 --group=0 --sort=name" } else { "--uid=0 --gid=0" };
        let mut options: Vec<String> = owner.split(' ').map(String::from).collect();
        options.extend(["--numeric-owner".into(), format!("--use-compress-program=gzip -n {level}"), "-cf".into()]);
        ("tar", options)
    };
    command(program).current_dir(parent).args(options).args([&name, &top]).run()?;

    let checksum = format!("{name}.sha256");
    fs::write(parent.join(&checksum), checksums(parent, std::slice::from_ref(&name))?)?;
    Ok([name, checksum])
}

/// Unpacks an archive into an empty folder, holds its files to their checksums, and returns its top folder.
pub(super) fn unpack(archive: &Path, into: &Path) -> Result<PathBuf> {
    let (program, option) = if archive.extension() == Some("zip".as_ref()) { ("unzip", "-q") } else { ("tar", "-xzf") };
    require(program, program)?;
    command(program).current_dir(into).arg(option).arg(archive).run()?;
    let top = fs::read_dir(into)?.next().context("the archive is empty")??.path();
    command("sha256sum").current_dir(&top).args(["--check", "--quiet", "--strict", CHECKSUMS]).run()?;
    let listed = fs::read_to_string(top.join(CHECKSUMS))?.lines().count();
    ensure!(listed + 1 == files(&top)?.len(), "{} has files without a checksum", archive.display());
    Ok(top)
}

/// The files under a folder, relative to it, with forward slashes and in order.
pub(super) fn files(folder: &Path) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| format!("can't list {}", folder.display()))? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.path().is_dir() {
            found.extend(files(&entry.path())?.iter().map(|inner| format!("{name}/{inner}")));
        } else {
            found.push(name);
        }
    }
    found.sort();
    Ok(found)
}

/// What `sha256sum` would print.
fn checksums(folder: &Path, names: &[String]) -> Result<String> {
    let line = |name: &String| {
        let digest: String =
            Sha256::digest(fs::read(folder.join(name))?).iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(format!("{digest}  {name}\n"))
    };
    names.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The digest of "abc" is the example in FIPS 180.
    #[test]
    fn checksums_are_listed_as_sha256sum_reads_them() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("bin")).unwrap();
        fs::write(folder.path().join("bin/a"), "abc").unwrap();
        let listed = checksums(folder.path(), &files(folder.path()).unwrap()).unwrap();
        assert_eq!(listed, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad  bin/a\n");
    }
}
