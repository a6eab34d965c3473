//! The workspace's tests, with the outside data that they need.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::ci::{SLOW_TESTS, Tier};
use crate::downloads::{cached, llama_cpp_data, python};
use crate::shell::{Run, cargo, root};
use crate::{opencl, openvino, simt, sycl, vulkan};

const VARIANTS_SCRIPT: &str = "ci/make_model_variants.py";
const VISION_SCRIPT: &str = "ci/make_vision_models.py";
/// The tests that need a driver have steps of their own.
const DEVICE_TESTS: [&str; 4] =
    [opencl::DEVICE_TESTS, openvino::DEVICE_TESTS, vulkan::DEVICE_TESTS, sycl::DEVICE_TESTS];

pub(crate) fn quick() -> Result<()> {
    with_data("--")?.args(Tier::Quick.test_filter()).run()
}

/// The tests that the quick tier leaves out.
pub(crate) fn slow() -> Result<()> {
    let mut tests = with_data(&format!("--tests -- --ignored {SLOW_TESTS}"))?;
    tests.env("BRISQ_TEST_HIPRTC", simt::hiprtc()?);
    tests.env("BRISQ_TEST_VARIANTS", generated("model-variants", VARIANTS_SCRIPT)?);
    tests.env("BRISQ_TEST_VISION", generated("vision-models", VISION_SCRIPT)?).run()
}

/// The README's test command, with the data that ignored tests need. `arguments` include `--`.
fn with_data(arguments: &str) -> Result<Command> {
    let mut tests = cargo(&format!("test --workspace --no-fail-fast {arguments}"));
    tests.args(DEVICE_TESTS.iter().flat_map(|tests| ["--skip", tests]));
    tests.env("BRISQ_TEST_LLAMA_CPP", llama_cpp_data()?);
    simt::give_nvrtc(&mut tests)?;
    Ok(tests)
}

/// The folder of models that a script makes with transformers.
fn generated(name: &str, path: &'static str) -> Result<PathBuf> {
    let script = fs::read(root().join(path)).context(path)?;
    let mut python = python("variants")?;
    let recipe = (script, python.get_program().to_owned());
    cached(name, recipe, |folder| python.arg(path).arg(folder).run())
}
