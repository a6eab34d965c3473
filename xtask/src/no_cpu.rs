//! `cargo xtask no-cpu`: a build without the CPU backend answers a question, on Vulkan and on OpenCL.

use anyhow::{Context, Result, ensure};

use crate::product::{answers_with, run_command};
use crate::shell::{Run, built_files, cargo, command, step};
use crate::{opencl, vulkan};

pub(crate) fn run() -> Result<()> {
    let built = built_files(&mut cargo("build --package brisq-cli --no-default-features --features opencl,vulkan"))?;
    let brisq = built.first().context("cargo built no program")?;
    let devices = command(brisq).env_remove("BRISQ_BACKEND_DIR").arg("devices").read()?;
    ensure!(!devices.lines().any(|line| line.starts_with("cpu")), "this build has a CPU backend: {devices}");

    step("an answer on Vulkan", || {
        answers_with(vulkan::give_lavapipe(&mut run_command(brisq))?.args(["--device", "vulkan"]))
    })?;
    step("an answer on OpenCL", || {
        let mut run = run_command(brisq);
        opencl::give_driver(&mut run)?;
        answers_with(run.args(["--device", "opencl"]))
    })
}
