//! `cargo xtask vulkan`: the Vulkan backend against the conformance suite, on the software driver lavapipe.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::ci::Tier;
use crate::downloads::conda;
use crate::shell::{Run, cargo, step};

/// The start of the names of the tests that need a device.
pub(crate) const DEVICE_TESTS: &str = "on_vulkan::";
/// Debian's own Mesa is too old: it silently ends long loops.
const PACKAGES: [&str; 3] = ["mesa-lavapipe=26.2", "libvulkan-loader=1.4", "vulkan-validation-layers=1.4"];
/// The tiles that NVIDIA's and AMD's cards get, and the smallest.
const TUNINGS: [&str; 2] = [
    "gemm-rows=128,gemm-tokens=128,gemm-subgroups=8,gemm-transposed=0,gemv-threads=256",
    "gemm-tokens=32,gemv-threads=32",
];

pub(crate) fn run(tier: Tier) -> Result<()> {
    for subgroup in [8, 4, 16] {
        let mut tests = tests(tier, subgroup)?;
        if subgroup != 8 {
            tests.args(["a_sample_of_every_kernel", "attention_and_recurrent"]);
        }
        step(&format!("subgroups of {subgroup}"), || tests.run())?;
    }
    if tier == Tier::Full {
        for tuning in TUNINGS {
            step(tuning, || tests(tier, 8)?.arg("products_on_matrices").env("BRISQ_GPU_TUNE", tuning).run())?;
        }
    }
    Ok(())
}

/// The command for the tests, under the validation layer and with subgroups of this size.
fn tests(tier: Tier, subgroup: usize) -> Result<Command> {
    let mut tests = cargo("test --workspace --test vulkan --config");
    let lavapipe = give_driver(&mut tests)?;
    // Only the tests get the libraries, which the compiler shouldn't find.
    let libraries = serde_json::to_string(&format!("LD_LIBRARY_PATH={}", lavapipe.join("lib").display()))?;
    tests.arg(format!("target.'cfg(unix)'.runner=['env', {libraries}]")).arg("--");
    tests.args(tier.test_filter());
    // A subgroup has a thread for each 32 bits of lavapipe's vectors.
    tests.env("LP_NATIVE_VECTOR_WIDTH", (32 * subgroup).to_string());
    // Without its debug flag, wgpu passes on none of the layer's messages.
    tests.env("WGPU_VALIDATION", "1").env("WGPU_DEBUG", "1");
    tests.env("VK_LAYER_PATH", lavapipe.join("share/vulkan/explicit_layer.d"));
    tests.env("BRISQ_TEST_LAVAPIPE", lavapipe.join("lib/libvulkan_lvp.so"));
    Ok(tests)
}

/// Makes lavapipe a program's only Vulkan driver.
pub(crate) fn give_lavapipe(program: &mut Command) -> Result<&mut Command> {
    let lavapipe = give_driver(program)?;
    Ok(program.env("LD_LIBRARY_PATH", lavapipe.join("lib")))
}

/// The same without the loader, which is in `lib` under the prefix that this returns.
fn give_driver(user: &mut Command) -> Result<PathBuf> {
    let lavapipe = conda("lavapipe", &PACKAGES)?;
    let driver = lavapipe.join(format!("share/vulkan/icd.d/lvp_icd.{}.json", std::env::consts::ARCH));
    user.env("VK_DRIVER_FILES", driver).env("BRISQ_KERNEL_CACHE", lavapipe.join("kernels"));
    Ok(lavapipe)
}
