//! What to build, and the command line that asks for it.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::table::TARGETS;
use super::target::{Linker, Target};

pub(super) const USAGE: &str = "\
usage: cargo xtask dist [OPTIONS]

  --target T      A target's name or Rust's triple; by default this machine's
  --backends A,B  By default all that the target has. `none` leaves every one to be dropped in later
  --out FOLDER    Where the archive goes; by default target/archives
  --static        Adds the static C library
  --only-static   Makes only the static C library, with the backends inside. It needs no linker
  --unoptimised   Compiles quickly and runs slowly, to prove that a target works
  --check         Only type-checks, which needs no linker
  --list          Lists the targets and their backends";

/// Other names that a backend goes by.
const ALIASES: [(&str, &str); 3] = [("opencl", "opencl-adreno"), ("ascend", "ascend-acl"), ("metal", "vulkan")];

#[derive(Clone)]
pub(super) struct Order {
    pub(super) target: &'static Target,
    pub(super) triple: &'static str,
    /// In the table's order.
    pub(super) backends: Vec<&'static str>,
    pub(super) statics: Statics,
    pub(super) unoptimised: bool,
    pub(super) only_check: bool,
    pub(super) out: Option<PathBuf>,
}

/// Whether an archive holds the static C library.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Statics {
    Without,
    With,
    Only,
}

impl Order {
    pub(super) fn new(target: &'static Target, backends: Vec<&'static str>) -> Self {
        let statics = if target.linker == Linker::TheApps { Statics::Only } else { Statics::Without };
        Self { target, triple: target.triples[0], backends, statics, unoptimised: false, only_check: false, out: None }
    }

    /// `host` is this machine's triple.
    pub(super) fn parse(arguments: &[&str], host: &str) -> Result<Self> {
        let (mut name, mut list, mut out, mut switches) = (host, None, None, Vec::new());
        let mut words = arguments.iter().copied();
        while let Some(word) = words.next() {
            let (flag, attached) = word.split_once('=').map_or((word, None), |(flag, value)| (flag, Some(value)));
            let mut value = || {
                let next = || words.next().filter(|next| !next.starts_with("--"));
                attached.or_else(next).with_context(|| format!("{flag} needs a value\n\n{USAGE}"))
            };
            match flag {
                "--target" => name = value()?,
                "--backends" => list = Some(value()?),
                "--out" => out = Some(std::path::absolute(value()?).context("--out needs a folder")?),
                "--static" | "--only-static" | "--unoptimised" | "--check" if attached.is_none() => switches.push(flag),
                _ => bail!("`{word}` is no option of dist\n\n{USAGE}"),
            }
        }

        let name = name.trim().to_lowercase();
        let wanted = list.map(backend_names);
        let target = find_target(&name, wanted.as_deref().unwrap_or_default())?;
        let mut order = Self::new(target, target.all_backends());
        order
            .backends
            .retain(|&backend| wanted.as_ref().is_none_or(|wanted| wanted.iter().any(|name| name == backend)));
        order.triple = target.triples.iter().find(|&&triple| triple == name).unwrap_or(&order.triple);
        if switches.contains(&"--only-static") {
            order.statics = Statics::Only;
        } else if switches.contains(&"--static") && order.statics == Statics::Without {
            order.statics = Statics::With;
        }
        Ok(Self {
            unoptimised: switches.contains(&"--unoptimised"),
            only_check: switches.contains(&"--check"),
            out,
            ..order
        })
    }

    /// The name of the archive without its extension, and of the one folder in it.
    pub(super) fn name(&self) -> String {
        let mut parts = vec!["brisq", env!("CARGO_PKG_VERSION"), self.target.name];
        parts.extend(self.triple.ends_with("-msvc").then_some("msvc"));
        if self.backends.is_empty() {
            parts.push("bare");
        } else if self.backends != self.target.all_backends() {
            parts.extend(&self.backends);
        }
        parts.extend((self.statics == Statics::Only).then_some("static"));
        parts.extend(self.unoptimised.then_some("unoptimised"));
        parts.join("-")
    }

    pub(super) fn profile(&self) -> &'static str {
        if self.unoptimised { "unoptimised" } else { "archive" }
    }

    /// The backends that get a file of their own. The CPU's is linked in, with the tools that need it.
    pub(super) fn plugins(&self) -> impl Iterator<Item = &'static str> {
        self.backends.iter().copied().filter(|&backend| backend != "cpu" && self.statics != Statics::Only)
    }
}

fn backend_names(list: &str) -> Vec<String> {
    let names = list.split(',').map(|name| name.trim().to_lowercase()).filter(|name| !matches!(&**name, "" | "none"));
    names.map(|name| ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |&(_, full)| full.into())).collect()
}

/// A triple may stand for several rows, of which the first with all the backends is meant.
fn find_target(name: &str, backends: &[String]) -> Result<&'static Target> {
    let is_named = |target: &&Target| {
        // cargo-zigbuild spells a version of glibc like this.
        let with_glibc = target.glibc().map(|glibc| format!("{}.{glibc}", target.triples[0]));
        target.name == name || target.triples.contains(&name) || with_glibc.is_some_and(|spelt| spelt == name)
    };
    let rows = || TARGETS.iter().filter(is_named);
    let has_all = |target: &&Target| backends.iter().all(|backend| target.all_backends().contains(&&**backend));
    ensure!(rows().next().is_some(), "there is no target {name:?}; name one of these:\n\n{}", listing(TARGETS));
    let target = rows().find(has_all).with_context(|| {
        format!("{name} has no build with {}; choose among these:\n\n{}", backends.join(", "), listing(rows()))
    })?;
    match target.switched_off {
        Some(reason) => bail!("{} is switched off: {reason}", target.name),
        None => Ok(target),
    }
}

pub(super) fn listing<'a>(targets: impl IntoIterator<Item = &'a Target>) -> String {
    let line =
        |target: &Target| format!("{:17}{:28}{}", target.name, target.triples[0], target.all_backends().join(","));
    targets.into_iter().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Order> {
        Order::parse(&line.split_whitespace().collect::<Vec<_>>(), "x86_64-unknown-linux-gnu")
    }

    #[test]
    fn targets_go_by_name_or_triple() {
        for (line, name) in [
            ("", "linux-x64"),
            ("--backends cpu", "linux-x64-cpu"),
            ("--backends none", "linux-x64-bare"),
            ("--target=Linux-arm64 --backends=OpenCL,cpu,cpu", "linux-arm64-cpu-opencl-adreno"),
            ("--target s390x-unknown-linux-gnu --unoptimised", "linux-s390x-unoptimised"),
            ("--target aarch64-unknown-linux-gnu --backends cpu,ascend", "openeuler-arm64"),
            ("--target x86_64-unknown-linux-gnu.2.28 --backends cpu", "openeuler-x64-cpu"),
            ("--target x86_64-pc-windows-msvc --static", "windows-x64-msvc"),
            ("--target aarch64-apple-ios --backends metal --static", "ios-arm64-vulkan-static"),
        ] {
            assert_eq!(parse(line).unwrap().name(), format!("brisq-{}-{name}", env!("CARGO_PKG_VERSION")));
        }
    }

    #[test]
    fn mistakes_say_what_to_choose() {
        for (line, advice) in [
            ("--target amiga", "linux-s390x"),
            ("--target linux-arm64 --backends cpu,rocm", "cpu,vulkan,cuda,opencl-adreno"),
            ("--target --backends cpu", "--target needs a value"),
            ("--fast", "--unoptimised"),
        ] {
            let message = parse(line).err().unwrap().to_string();
            assert!(message.contains(advice), "{line}: {message}");
        }
    }

    #[test]
    fn only_chosen_backends_become_plugins() {
        let plugins = |line| parse(line).unwrap().plugins().collect::<Vec<_>>();
        assert_eq!(plugins("--backends cuda,cpu,vulkan"), ["vulkan", "cuda"]);
        assert_eq!(plugins("--target android-arm64 --only-static"), [""; 0]);
    }
}
