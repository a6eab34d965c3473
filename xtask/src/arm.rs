//! `cargo xtask arm`: the CPU backend's Arm levels against the conformance suite, under qemu.

use anyhow::Result;

use crate::cross::{standard_library, target_setting};
use crate::shell::{Run, cargo, require, step};

const TARGET: &str = "aarch64-unknown-linux-gnu";
const LINKER: &str = "aarch64-linux-gnu-gcc";
const QEMU: &str = "qemu-aarch64";
/// Where Debian keeps the target's C library.
const C_LIBRARY: &str = "/usr/aarch64-linux-gnu";
/// qemu's processors, and the level that each must choose.
const PROCESSORS: [(&str, &str); 3] = [("cortex-a53", "neon"), ("cortex-a76", "dotprod"), ("max", "i8mm")];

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
    step("a build for Arm", || cross("build", "--example cpu_plugin --test conformance").run())?;
    for (processor, level) in PROCESSORS {
        let mut tests = cross("test", "--test conformance");
        tests.env(target_setting(TARGET, "RUNNER"), format!("{QEMU} -L {C_LIBRARY} -cpu {processor}"));
        step(&format!("{level} on {processor}"), || tests.env("BRISQ_TEST_BEST_LEVEL", level).run())?;
    }
    Ok(())
}
