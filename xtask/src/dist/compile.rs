//! The one cargo build behind an archive.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::order::{Order, Statics};
use super::toolchain::cargo_for;
use crate::cross::{host, standard_library};
use crate::plugin;
use crate::shell::{Run, artifacts, command};
use crate::sycl::LIBRARY as SYCL_KERNELS;
use crate::workspace::{Workspace, dependencies};

const COMMAND: &str = "brisq-cli";
const C_LIBRARY: &str = "brisq-capi";
const METAL: &str = "-framework Metal -framework QuartzCore -framework CoreGraphics -framework IOSurface \
                     -framework Foundation -framework CoreFoundation -lobjc ";

/// The files that cargo made of the chosen packages.
pub(super) struct Built {
    pub(super) command: Option<PathBuf>,
    pub(super) c_library: Vec<PathBuf>,
    pub(super) plugins: Vec<PathBuf>,
    /// What an app links beside the static library.
    pub(super) system_libraries: String,
}

pub(super) fn build(order: &Order, workspace: &Workspace) -> Result<Built> {
    let mut build = match order.statics {
        Statics::Only => cargo_for(order, "rustc --lib --crate-type staticlib")?,
        Statics::With | Statics::Without => cargo_for(order, "build")?,
    };
    build.args(selection(order, workspace)?).args(["--profile", order.profile()]).arg(target_folder(workspace));
    for backend in order.plugins().filter(|_| !order.unoptimised) {
        plugin::prepare_release(backend, &mut build)?;
    }

    let artifacts = artifacts(&mut build)?;
    let files_of = |name: &str| -> Vec<PathBuf> {
        let package = workspace.packages.iter().find(|package| package.name == name);
        let made = artifacts.iter().rfind(|made| package.is_some_and(|package| made.folder.ends_with(&package.folder)));
        made.map(|made| made.files.clone()).unwrap_or_default()
    };
    let mut plugins = Vec::new();
    for backend in order.plugins() {
        let library = files_of(&workspace.backend(backend)?.name).into_iter().find(|file| is_shared(file));
        plugins.push(library.with_context(|| format!("cargo made no shared library of {backend}"))?);
    }
    if order.plugins().any(|backend| backend == "sycl") {
        plugins.extend(sycl_kernels(order)?);
    }
    let command = files_of(COMMAND).into_iter().next();
    Ok(Built { command, c_library: files_of(C_LIBRARY), plugins, system_libraries: system_libraries(order)? })
}

/// The library that SYCL's plugin needs beside it. Intel's compiler makes it only for the system that it runs on.
fn sycl_kernels(order: &Order) -> Result<Option<PathBuf>> {
    if order.unoptimised || order.triple != host()? {
        eprintln!(
            "warning: the archive lacks {SYCL_KERNELS}; `cargo xtask plugin sycl --release` makes it on {}",
            order.target.platform
        );
        return Ok(None);
    }
    Ok(Some(plugin::build("sycl", "release")?.with_file_name(SYCL_KERNELS)))
}

/// Those of Rust's standard library, which rustc lists for any static library, and Metal's.
fn system_libraries(order: &Order) -> Result<String> {
    let scratch = tempfile::tempdir()?;
    let mut rustc = command("rustc");
    rustc.args(["-", "--crate-type=staticlib", "--target", order.triple]).args(standard_library(order.triple)?);
    let list = scratch.path().join("list");
    rustc.arg(format!("--print=native-static-libs={}", list.display())).arg("--out-dir").arg(scratch.path());
    // Its note about that file is of no use to anyone.
    ensure!(rustc.output()?.status.success(), "rustc can't make a static library for {}", order.triple);
    let has_metal = order.target.is_apple() && order.statics == Statics::Only && order.backends.contains(&"vulkan");
    Ok(format!("{}{}", if has_metal { METAL } else { "" }, fs::read_to_string(list)?.trim()))
}

pub(super) fn is_shared(file: &Path) -> bool {
    file.extension().is_some_and(|found| ["so", "dll", "dylib"].iter().any(|&known| found == known))
}

pub(super) fn check(order: &Order, workspace: &Workspace) -> Result<()> {
    let mut check = cargo_for(order, "check --profile unoptimised")?;
    // ring's build script compiles C, which needs the target's headers. Cargo skips a script whose output it is told.
    let all = dependencies(order.triple)?;
    if let Some(links) = all.iter().filter(|package| package.name == "ring").find_map(|ring| ring.links.as_ref()) {
        check.arg(format!("--config=target.{}.{links}.rustc-link-lib=[]", order.triple));
    }
    check.args(selection(order, workspace)?).arg(target_folder(workspace)).run()
}

/// Cargo's arguments that choose the packages and their features.
pub(super) fn selection(order: &Order, workspace: &Workspace) -> Result<Vec<String>> {
    let mut features = Vec::new();
    if order.statics == Statics::Only {
        for &backend in &order.backends {
            features.push(match backend {
                "cpu" | "vulkan" => format!("{C_LIBRARY}/{backend}"),
                "opencl-adreno" => format!("{C_LIBRARY}/opencl"),
                _ => bail!("{backend} is always a plugin; leave it out, or use --static in place of --only-static"),
            });
        }
    } else {
        features.push(format!("{COMMAND}/server"));
        if order.backends.contains(&"cpu") {
            features.extend([COMMAND, C_LIBRARY].map(|package| format!("{package}/cpu")));
        }
    }
    for backend in order.plugins() {
        features.push(format!("{}/plugin", workspace.backend(backend)?.name));
    }
    let mut arguments = ["--locked", "--no-default-features"].map(String::from).to_vec();
    arguments.extend(packages(order, workspace)?.iter().map(|package| format!("--package={package}")));
    arguments.extend(features.iter().map(|feature| format!("--features={feature}")));
    Ok(arguments)
}

fn packages<'a>(order: &Order, workspace: &'a Workspace) -> Result<Vec<&'a str>> {
    let mut packages = vec![C_LIBRARY];
    packages.extend((order.statics != Statics::Only).then_some(COMMAND));
    for backend in order.plugins() {
        packages.push(&workspace.backend(backend)?.name);
    }
    Ok(packages)
}

/// Ordinary builds write files of the same names with other features, so archives get their own folder. All targets
/// share it, and so share their build scripts and macros.
fn target_folder(workspace: &Workspace) -> String {
    format!("--target-dir={}", workspace.target_folder.join("dist").display())
}
