//! `cargo xtask openvino`: the OpenVINO backend against the conformance suite, on the CPU device of PyPI's package.

use anyhow::Result;

use crate::ci::Tier;
use crate::downloads::wheels;
use crate::shell::{Run, cargo, step};

/// The start of the names of the tests that need OpenVINO.
pub(crate) const DEVICE_TESTS: &str = "on_openvino::";

pub(crate) fn run(tier: Tier) -> Result<()> {
    run_on("openvino", tier)?;
    if tier == Tier::Full {
        run_on("openvino-oldest", Tier::Quick)?;
    }
    Ok(())
}

fn run_on(package: &str, tier: Tier) -> Result<()> {
    let cache = tempfile::tempdir()?;
    let mut tests = cargo("test --workspace --test openvino --");
    tests.args(tier.test_filter()).env("BRISQ_OPENVINO", wheels(package)?).env("BRISQ_KERNEL_CACHE", cache.path());
    step(package, || tests.run())
}
