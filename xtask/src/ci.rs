//! `cargo xtask ci`: every check, the cheap ones first.

use anyhow::{Result, bail};

use crate::shell::{Run, cargo, step};
use crate::{
    arm, avx512, capi, dist, gpu_kit, no_cpu, opencl, openvino, outside, product, publishing, python, sycl, testing,
};
use crate::{cuda, semver, tidy, vulkan};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tier {
    Quick,
    Full,
}

/// The start of the name of a test that only the full tier runs.
pub(crate) const SLOW_TESTS: &str = "slow_";

impl Tier {
    /// The test harness's arguments that run this tier's tests, the ignored ones included.
    pub(crate) fn test_filter(self) -> &'static [&'static str] {
        match self {
            Self::Quick => &["--include-ignored", "--skip", SLOW_TESTS],
            Self::Full => &["--include-ignored"],
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Host {
    Any,
    LinuxX64,
}

/// A name, the lowest tier that has the step, where it can run, and its work.
type Step = (&'static str, Tier, Host, fn(Tier) -> Result<()>);

const STEPS: &[Step] = &[
    ("rustfmt", Tier::Quick, Host::Any, |_| cargo("fmt --all --check").run()),
    ("tidy", Tier::Quick, Host::Any, |_| tidy::run()),
    ("ruff-mypy", Tier::Quick, Host::Any, |_| python::lint()),
    ("deny", Tier::Quick, Host::Any, |_| publishing::deny()),
    ("actionlint", Tier::Quick, Host::Any, |_| publishing::lint_workflow()),
    ("clippy", Tier::Quick, Host::Any, |_| cargo("clippy --workspace --all-targets -- -D warnings").run()),
    ("rustdoc", Tier::Quick, Host::Any, |_| cargo("doc --workspace --no-deps").env("RUSTDOCFLAGS", "-Dwarnings").run()),
    ("tests", Tier::Quick, Host::Any, |_| testing::quick()),
    ("product", Tier::Quick, Host::Any, |_| product::run()),
    ("capi", Tier::Quick, Host::LinuxX64, |_| capi::run()),
    ("cuda", Tier::Quick, Host::LinuxX64, cuda::run),
    ("opencl", Tier::Quick, Host::LinuxX64, opencl::run),
    ("openvino", Tier::Quick, Host::LinuxX64, openvino::run),
    ("vulkan", Tier::Quick, Host::LinuxX64, vulkan::run),
    ("arm", Tier::Quick, Host::LinuxX64, |_| arm::run()),
    ("no-cpu", Tier::Full, Host::LinuxX64, |_| no_cpu::run()),
    ("gpu-kit", Tier::Full, Host::LinuxX64, |_| gpu_kit::rehearse()),
    ("install", Tier::Full, Host::Any, |_| product::installs()),
    ("python", Tier::Full, Host::Any, |_| python::run()),
    ("avx512", Tier::Full, Host::LinuxX64, |_| avx512::run("")),
    ("sycl", Tier::Full, Host::LinuxX64, sycl::run),
    ("slow-tests", Tier::Full, Host::Any, |_| testing::slow()),
    ("package", Tier::Full, Host::Any, |_| publishing::package()),
    ("semver", Tier::Full, Host::Any, |_| semver::run()),
    ("outside", Tier::Full, Host::LinuxX64, |_| outside::run()),
    ("prove", Tier::Full, Host::LinuxX64, |_| dist::prove::run(None)),
];

/// Runs the tier's steps, or just those that are named.
pub(crate) fn run(tier: Tier, names: &[&str]) -> Result<()> {
    let steps = || STEPS.iter().filter(|&&(_, lowest, ..)| lowest <= tier);
    if let Some(unknown) = names.iter().find(|&name| !steps().any(|(known, ..)| known == name)) {
        let known: Vec<_> = steps().map(|&(name, ..)| name).collect();
        bail!("this tier has no step `{unknown}`, but these: {}", known.join(", "));
    }
    for &(name, _, host, work) in steps().filter(|(name, ..)| names.is_empty() || names.contains(name)) {
        if host == Host::LinuxX64 && !cfg!(all(target_os = "linux", target_arch = "x86_64")) {
            println!("==> {name}: skipped, as it needs Linux on x86-64");
        } else {
            step(name, || work(tier))?;
        }
    }
    Ok(())
}
