//! The SYCL backend's kernel library, and `cargo xtask sycl`, which checks the backend on Intel's CPU runtime.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::ci::Tier;
use crate::downloads::conda;
use crate::plugin;
use crate::shell::{Run, cargo, command};

/// The start of the names of the tests that need a device.
pub(crate) const DEVICE_TESTS: &str = "on_sycl::";
pub(crate) const LIBRARY: &str = "brisq_sycl.kernels";
const PACKAGES: [&str; 2] = ["dpcpp_linux-64=2025.3", "intel-opencl-rt=2025.3"];

const FLAGS: &[&str] = &[
    "-fsycl",
    "-shared",
    "-O2",
    "-Xarch_host",
    "-O1",
    // Its default takes NaNs and infinities for impossible.
    "-fp-model=precise",
    "-fno-strict-aliasing",
    // A driver then compiles only the kernels that a model uses.
    "-fsycl-device-code-split=per_kernel",
    "-fno-sycl-id-queries-fit-in-int",
    "-fno-sycl-instrument-device-code",
    "-Xspirv-translator=spir64",
    "--spirv-ext=+SPV_KHR_integer_dot_product",
    "-Wno-deprecated-declarations",
];

pub(crate) fn run(tier: Tier) -> Result<()> {
    let plugin = plugin::build("sycl", "dev")?;
    let mut tests = cargo("test --workspace --test sycl --");
    tests.args(tier.test_filter());
    tests.env("BRISQ_TEST_SYCL", &plugin);
    // Unlike a GPU's driver, the CPU runtime keeps nothing that it compiles.
    tests.env("SYCL_CACHE_PERSISTENT", "1").env("SYCL_CACHE_DIR", plugin.with_file_name("sycl-cache"));
    if std::env::var_os("ONEAPI_DEVICE_SELECTOR").is_none() {
        tests.env("ONEAPI_DEVICE_SELECTOR", "opencl:cpu");
    }
    tests.run()
}

/// Compiles the kernel library beside the plugin, unless it is there already from the same source and compiler.
pub(crate) fn build_library(source: &str, plugin: &Path) -> Result<()> {
    let icpx = compiler()?;
    let library = plugin.with_file_name(LIBRARY);
    let [input, partial, stamp] = ["cpp", "partial", "recipe"].map(|ending| library.with_added_extension(ending));
    let mut compile = command(&icpx);
    compile.args(FLAGS).arg(&input).arg("-o").arg(&partial);
    if cfg!(unix) {
        // The library then finds its runtime with no script sourced.
        let runtime = PathBuf::from(command(&icpx).args(["-fsycl", "-print-file-name=libsycl.so"]).read()?.trim());
        let runtime = runtime.canonicalize().context("icpx has no libsycl.so; install oneAPI's DPC++ compiler")?;
        compile.args(["-fPIC", "-fvisibility=hidden", "-static-intel", "-Xlinker", "-rpath", "-Xlinker"]);
        compile.args(runtime.parent());
    }
    let recipe = format!("{compile:?}\n{}{source}", command(&icpx).arg("--version").read()?);
    if !library.exists() || fs::read_to_string(&stamp).ok().as_ref() != Some(&recipe) {
        eprintln!("compiling {}, which takes a minute or two", library.display());
        fs::write(&stamp, "")?;
        fs::write(&input, source)?;
        compile.run()?;
        fs::rename(partial, &library)?;
        fs::write(stamp, recipe)?;
    }
    eprintln!("keep {} beside the plugin", library.display());
    Ok(())
}

fn compiler() -> Result<PathBuf> {
    if command("icpx").arg("--version").output().is_ok() {
        return Ok("icpx".into());
    }
    let advice = "icpx isn't on the PATH; install oneAPI's DPC++ compiler and source its setvars script";
    ensure!(cfg!(all(target_os = "linux", target_arch = "x86_64")), advice);
    eprintln!("icpx isn't on the PATH, so conda-forge's is used: 3.4 GB in ~/.cache/brisq-ci, under Intel's licence");
    Ok(conda("dpcpp", &PACKAGES).context(advice)?.join("bin/icpx"))
}
