//! `cargo xtask arm`: the CPU backend's Arm levels against the conformance suite, under qemu.

use std::path::Path;

use anyhow::Result;

use crate::cross::{standard_library, target_setting};
use crate::downloads::conda;
use crate::shell::{Run, cargo, require, step};

const TARGET: &str = "aarch64-unknown-linux-gnu";
const LINKER: &str = "aarch64-linux-gnu-gcc";
const QEMU: &str = "qemu-aarch64";
/// Where Debian keeps the target's C library.
const C_LIBRARY: &str = "/usr/aarch64-linux-gnu";
/// qemu's processors, and the level that each must choose.
const PROCESSORS: [(&str, &str); 3] = [("cortex-a53", "neon"), ("cortex-a76", "dotprod"), ("max,sme=off", "i8mm")];
/// Debian 12's qemu gets `smopa` wrong, so SME takes conda-forge's.
const NEWER_QEMU: &str = "qemu-execve-aarch64";
/// As on Apple's M4, streaming mode has no NEON. The M4 also lacks SVE outside it, but qemu has no SME without SVE.
const WITH_SME: &str = "max,sme_fa64=off";
/// The lengths of a vector in streaming mode.
const SME_BITS: [usize; 5] = [128, 256, 512, 1024, 2048];

pub(crate) fn run() -> Result<()> {
    for tool in [LINKER, QEMU] {
        require(tool, "qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross")?;
    }
    let mut flags = vec!["--cfg=brisq_emulated".to_owned()];
    flags.extend(standard_library(TARGET)?);
    let cross = |subcommand: &str, arguments: &str| {
        let mut cargo = cargo(&format!("{subcommand} --package brisq-cpu --target {TARGET} {arguments}"));
        cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")).env(target_setting(TARGET, "LINKER"), LINKER);
        cargo
    };

    step("clippy for Arm", || cross("clippy", "--lib -- -D warnings").run())?;
    step("a build for Arm", || cross("build", "--example cpu_plugin --test conformance --test attention").run())?;
    let emulated = |qemu: &Path, processor: &str, arguments: &str| {
        let mut tests = cross("test", arguments);
        tests.env(target_setting(TARGET, "RUNNER"), format!("{} -L {C_LIBRARY} -cpu {processor}", qemu.display()));
        tests
    };
    for (processor, level) in PROCESSORS {
        let mut tests = emulated(QEMU.as_ref(), processor, "--test conformance -- --skip sme");
        step(&format!("{level} on {processor}"), || tests.env("BRISQ_TEST_BEST_LEVEL", level).run())?;
    }
    step("attention's precision on every level", || emulated(QEMU.as_ref(), "max", "--test attention").run())?;
    let qemu = conda("qemu", &[&format!("{NEWER_QEMU}=10.2")])?.join("bin").join(NEWER_QEMU);
    for bits in SME_BITS {
        let processor = format!("{WITH_SME},sme-default-vector-length={}", bits / 8);
        let mut tests = emulated(&qemu, &processor, "--test conformance sme");
        step(&format!("SME with {bits} bits"), || tests.env("BRISQ_TEST_SME", "1").run())?;
    }
    Ok(())
}
