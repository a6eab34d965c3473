//! The files that are written from the table of targets: the manual's table and the release workflow.

use std::fmt::Write;
use std::fs;

use anyhow::{Context, Result};

use super::table::TARGETS;
use super::target::{Emulator, Linker, Proof, Target};
use crate::shell::root;

pub(crate) const WORKFLOW: &str = ".github/workflows/release.yml";
const PAGE: &str = "docs/platforms.md";
const TABLE_START: &str = "<!-- From xtask/src/dist/table.rs, by `cargo xtask platforms`. -->\n";

pub(crate) fn write() -> Result<()> {
    files()?.iter().try_for_each(|(path, text)| fs::write(root().join(path), text).context(*path))
}

/// A problem for each file that doesn't say what the table says.
pub(crate) fn check() -> Result<Vec<String>> {
    let stale = files()?.into_iter().filter(|(path, text)| read(path).ok().as_ref() != Some(text));
    Ok(stale
        .map(|(path, _)| format!("{path} differs from the table of targets; run `cargo xtask platforms`"))
        .collect())
}

fn read(path: &str) -> Result<String> {
    Ok(fs::read_to_string(root().join(path)).with_context(|| format!("can't read {path}"))?.replace('\r', ""))
}

fn files() -> Result<[(&'static str, String); 2]> {
    let page = read(PAGE)?;
    let (before, rest) =
        page.split_once(TABLE_START).with_context(|| format!("{PAGE} lacks the line {TABLE_START}"))?;
    let (_, after) = rest.split_once("\n\n").with_context(|| format!("{PAGE} has no empty line after its table"))?;
    let workflow = include_str!("release.yml.in").replace('\r', "").replace("@MATRIX@\n", &matrix(TARGETS));
    Ok([
        (PAGE, format!("{before}{TABLE_START}{}\n{after}", table(TARGETS))),
        (WORKFLOW, workflow.replace("@RUST@", env!("CARGO_PKG_RUST_VERSION"))),
    ])
}

fn table(targets: &[Target]) -> String {
    let mut table = "| Platform | `--target` | Run | Linked | Compiled | Type-checked |\n".to_owned();
    table += "| --- | --- | --- | --- | --- | --- |\n";
    for target in targets {
        let [mut run, linked, compiled, checked] = [Proof::Run, Proof::Linked, Proof::Compiled, Proof::TypeChecked]
            .map(|step| target.backends_at(step).join(", "))
            .map(|names| if target.is_apple() { names.replace("vulkan", "vulkan (Metal)") } else { names });
        match target.emulator.filter(|_| !run.is_empty()) {
            Some(Emulator::Qemu) => run += ", under qemu",
            Some(Emulator::Wine) => run += ", under wine",
            None => {}
        }
        let mut platform = target.platform.to_owned();
        platform.extend(target.glibc().map(|glibc| format!(" (glibc {glibc})")));
        platform.extend((target.linker == Linker::TheApps).then_some(" (a static library)"));
        platform.extend(target.switched_off.map(|reason| format!(". Switched off: {reason}")));
        let names = format!("`{}`, `{}`", target.name, target.triples[0]);
        let _ = writeln!(table, "| {platform} | {names} | {run} | {linked} | {compiled} | {checked} |");
    }
    table
}

/// The workflow's jobs: each target with all its backends and the static library, and a small one with the CPU alone.
fn matrix(targets: &[Target]) -> String {
    let mut lines = Vec::new();
    for target in targets {
        let Target { name, runner, .. } = target;
        if let Some(reason) = target.switched_off {
            lines.push(format!("# {name} is switched off: {reason}"));
            continue;
        }
        let packages = match target.linker {
            Linker::Gcc { packages, .. } if target.emulator.is_some() => packages,
            _ => "",
        };
        let mut jobs = vec![(target.all_backends().join(","), "--static"), ("cpu".into(), "")];
        jobs.dedup_by(|a, b| a.0 == b.0);
        lines.extend(jobs.iter().map(|(backends, flags)| {
            let build = format!("target: {name}, backends: '{backends}', flags: '{flags}'");
            format!("- {{ {build}, runner: {runner}, packages: '{packages}' }}")
        }));
    }
    lines.iter().map(|line| format!("          {line}\n")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_that_is_switched_off_gives_its_reason_and_gets_no_job() {
        let off = [Target { switched_off: Some("nobody has one"), ..TARGETS[0] }];
        assert_eq!(matrix(&off).trim(), "# linux-x64 is switched off: nobody has one");
        assert!(table(&off).contains("| Linux x64. Switched off: nobody has one |"));
        assert_eq!(matrix(&TARGETS[..1]).matches("- { target: linux-x64, backends: 'cpu").count(), 2);
    }
}
