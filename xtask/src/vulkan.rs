//! `cargo xtask vulkan`: the Vulkan backend against the conformance suite, on the software driver lavapipe.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::ci::Tier;
use crate::downloads::conda;
use crate::shell::{Run, cargo, step};

/// The start of the names of the tests that need a device.
pub(crate) const DEVICE_TESTS: &str = "on_vulkan::";
/// Debian's own Mesa is too old: it silently ends long loops.
const PACKAGES: [&str; 3] = ["mesa-lavapipe=26.2", "libvulkan-loader=1.4", "vulkan-validation-layers=1.4"];

pub(crate) fn run(tier: Tier) -> Result<()> {
    let lavapipe = conda("lavapipe", &PACKAGES)?;
    let driver = driver(&lavapipe);
    // A subgroup has a thread for each 32 bits of lavapipe's vectors.
    let runs = [(256, ""), (128, "every_case_as_offered"), (512, "every_case_as_offered")];
    for (bits, name) in if tier == Tier::Full { &runs[..] } else { &[(256, "quick")] } {
        let filter = format!("{DEVICE_TESTS}{name}");
        // Only the tests get the libraries, which the compiler shouldn't find.
        let libraries = serde_json::to_string(&format!("LD_LIBRARY_PATH={}", lavapipe.join("lib").display()))?;
        let mut tests = cargo("test --workspace --test vulkan --config");
        tests.arg(format!("target.'cfg(unix)'.runner=['env', {libraries}]")).arg(filter);
        tests.env("VK_DRIVER_FILES", &driver).env("BRISQ_KERNEL_CACHE", lavapipe.join("kernels"));
        tests.env("LP_NATIVE_VECTOR_WIDTH", bits.to_string());
        // Without its debug flag, wgpu passes on none of the layer's messages.
        tests.env("WGPU_VALIDATION", "1").env("WGPU_DEBUG", "1");
        tests.env("VK_LAYER_PATH", lavapipe.join("share/vulkan/explicit_layer.d"));
        step(&format!("subgroups of {}", bits / 32), || tests.env("BRISQ_TEST_STRICT", "1").run())?;
    }
    Ok(())
}

/// Makes lavapipe a program's only Vulkan driver.
pub(crate) fn give_lavapipe(program: &mut Command) -> Result<&mut Command> {
    let lavapipe = conda("lavapipe", &PACKAGES)?;
    program.env("VK_DRIVER_FILES", driver(&lavapipe)).env("LD_LIBRARY_PATH", lavapipe.join("lib"));
    Ok(program.env("BRISQ_KERNEL_CACHE", lavapipe.join("kernels")))
}

fn driver(lavapipe: &Path) -> PathBuf {
    lavapipe.join(format!("share/vulkan/icd.d/lvp_icd.{}.json", std::env::consts::ARCH))
}
