//! `cargo xtask opencl`: the OpenCL backend against the conformance suite, on Intel's CPU runtime and on Oclgrind.

use std::process::Command;

use anyhow::Result;

use crate::ci::Tier;
use crate::downloads::conda;
use crate::shell::{Run, cargo};

/// The start of the names of the tests that need a driver.
pub(crate) const DEVICE_TESTS: &str = "on_opencl::";

pub(crate) fn run(tier: Tier) -> Result<()> {
    let mut tests = cargo("test --workspace --test opencl --");
    tests.args(tier.test_filter());
    give_driver(&mut tests)?;
    tests.run()
}

/// Makes Intel's CPU runtime the only driver. It runs on AMD's processors too.
pub(crate) fn give_driver(user: &mut Command) -> Result<()> {
    let runtime = conda("intel-opencl", &["intel-opencl-rt=2026.2"])?;
    user.env("OCL_ICD_VENDORS", runtime.join("etc/OpenCL/vendors")).env("BRISQ_KERNEL_CACHE", runtime.join("kernels"));
    Ok(())
}
