//! The vendors' compilers for the CUDA and ROCm kernels, and `cargo xtask ptx`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::downloads::{conda, wheels};
use crate::shell::{Run, built_files, cargo, command};
use crate::workspace::Workspace;

const HIP_PACKAGES: [&str; 2] = ["hip-runtime-amd=6.3", "rocm-device-libs"];

/// Makes the PTX of every CUDA kernel, and returns its file.
pub(crate) fn ptx() -> Result<PathBuf> {
    let file = Workspace::read()?.target_folder.join("kernels.ptx");
    make_ptx("nvrtc-oldest", &file, &[])?;
    Ok(file)
}

/// Writes the PTX of the kernels with these names, or with none of all, using the NVRTC in `ci/requirements/NAME.txt`.
pub(crate) fn make_ptx(requirements: &str, file: &Path, kernels: &[&str]) -> Result<()> {
    // With the whole workspace's features, it shares its dependencies with the tests.
    let built = built_files(cargo("build --workspace --example make_ptx").env_remove("BRISQ_CUDA_PTX"))?;
    let mut make = command(built.first().context("cargo didn't build make_ptx")?);
    make.arg(file).args(kernels.iter().map(|kernel| format!("brisq_{kernel}")));
    make.env("BRISQ_NVRTC", nvrtc(requirements)?).run()
}

/// Gives tests an NVRTC that knows the newest GPUs, and one that knows the oldest.
pub(crate) fn give_nvrtc(tests: &mut Command) -> Result<()> {
    tests.env("BRISQ_TEST_NVRTC", nvrtc("nvrtc-newest")?).env("BRISQ_TEST_NVRTC_12", nvrtc("nvrtc-oldest")?);
    Ok(())
}

/// hiprtc's library.
pub(crate) fn hiprtc() -> Result<PathBuf> {
    Ok(conda("hiprtc", &HIP_PACKAGES)?.join("lib/libhiprtc.so.6"))
}

/// One of NVIDIA's programs, from the wheels in `ci/requirements/NAME.txt`.
pub(crate) fn tool(requirements: &str, program: &str) -> Result<PathBuf> {
    let file = find(&wheels(requirements)?, &|name| name == program);
    file.with_context(|| format!("the wheels in {requirements}.txt have no {program}"))
}

/// NVRTC's library, likewise. Its folder is put on no search path, since a user's isn't either.
fn nvrtc(requirements: &str) -> Result<PathBuf> {
    let is_nvrtc =
        |name: &str| name.starts_with("libnvrtc.so.") || (name.starts_with("nvrtc64_") && name.ends_with("_0.dll"));
    find(&wheels(requirements)?, &is_nvrtc).with_context(|| format!("the wheel in {requirements}.txt has no NVRTC"))
}

/// The first file in a tree whose name is wanted.
fn find(path: &Path, is_wanted: &dyn Fn(&str) -> bool) -> Option<PathBuf> {
    if path.is_file() {
        return is_wanted(path.file_name()?.to_str()?).then(|| path.into());
    }
    fs::read_dir(path).ok()?.flatten().find_map(|entry| find(&entry.path(), is_wanted))
}
