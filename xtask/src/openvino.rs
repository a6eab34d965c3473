//! `cargo xtask openvino`: the OpenVINO backend against the conformance suite, on the CPU device of PyPI's package.

use anyhow::Result;

use crate::ci::Tier;
use crate::downloads::wheels;
use crate::shell::{Run, cargo, step};

/// The start of the names of the tests that need OpenVINO.
pub(crate) const DEVICE_TESTS: &str = "on_openvino::";

pub(crate) fn run(tier: Tier) -> Result<()> {
    let runs = [("openvino", "--include-ignored"), ("openvino-oldest", "")];
    for &(package, arguments) in if tier == Tier::Full { &runs[..] } else { &[("openvino", "")] } {
        let cache = tempfile::tempdir()?;
        let mut tests = cargo(&format!("test --workspace --test openvino -- {arguments}"));
        tests.env("BRISQ_OPENVINO", wheels(package)?).env("BRISQ_KERNEL_CACHE", cache.path());
        step(package, || tests.env("BRISQ_TEST_STRICT", "1").run())?;
    }
    Ok(())
}
