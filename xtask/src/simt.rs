//! The vendors' compilers for the CUDA and ROCm kernels, and `cargo xtask ptx`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::downloads::{conda, wheels};
use crate::shell::{Run, cargo};
use crate::workspace::Workspace;

const HIP_PACKAGES: [&str; 2] = ["hip-runtime-amd=6.3", "rocm-device-libs"];

/// Makes the PTX of every CUDA kernel, and returns its file.
pub(crate) fn ptx() -> Result<PathBuf> {
    let file = Workspace::read()?.target_folder.join("kernels.ptx");
    let mut make = cargo("run --package brisq-cuda --example make_ptx --");
    let nvrtc = nvrtc("nvrtc-oldest", &mut make)?;
    make.arg(&file).env_remove("BRISQ_CUDA_PTX").env("BRISQ_NVRTC", nvrtc).run()?;
    Ok(file)
}

/// Gives tests an NVRTC that knows every GPU.
pub(crate) fn give_nvrtc(tests: &mut Command) -> Result<()> {
    let nvrtc = nvrtc("nvrtc-newest", tests)?;
    tests.env("BRISQ_TEST_NVRTC", nvrtc);
    Ok(())
}

/// hiprtc's library.
pub(crate) fn hiprtc() -> Result<PathBuf> {
    Ok(conda("hiprtc", &HIP_PACKAGES)?.join("lib/libhiprtc.so.6"))
}

/// NVRTC's library, from the wheel in `ci/requirements/NAME.txt`. `user` is set up to find the library beside it.
fn nvrtc(name: &str, user: &mut Command) -> Result<PathBuf> {
    let library = find_nvrtc(&wheels(name)?).with_context(|| format!("the wheel in {name}.txt has no NVRTC"))?;
    let variable = if cfg!(windows) { "PATH" } else { "LD_LIBRARY_PATH" };
    let others = std::env::var_os(variable);
    let folders = others.iter().flat_map(std::env::split_paths).chain(library.parent().map(PathBuf::from));
    user.env(variable, std::env::join_paths(folders)?);
    Ok(library)
}

fn find_nvrtc(path: &Path) -> Option<PathBuf> {
    let name = path.file_name()?.to_str()?;
    if name.starts_with("libnvrtc.so.") || (name.starts_with("nvrtc64_") && name.ends_with("_0.dll")) {
        return Some(path.into());
    }
    fs::read_dir(path).ok()?.flatten().find_map(|entry| find_nvrtc(&entry.path()))
}
