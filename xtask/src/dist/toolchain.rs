//! Cargo, set up to compile and link for a target.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::order::{Order, Statics};
use super::target::Linker;
use crate::cross::{self, target_setting};
use crate::downloads::python;
use crate::shell::{cargo, cargo_like, require, root};

/// Cargo's `subcommand` for the order's target.
pub(super) fn cargo_for(order: &Order, subcommand: &str) -> Result<Command> {
    let links = !order.only_check && order.statics != Statics::Only;
    let (triple, glibc) = (order.triple, order.target.glibc().filter(|_| links));
    let mut cargo = cargo(subcommand);
    if triple == cross::host()? && glibc.is_none() {
        return Ok(cargo);
    }

    let linker_setting = target_setting(triple, "LINKER");
    match order.target.linker {
        _ if order.only_check => {}
        _ if env::var_os(&linker_setting).is_some() && glibc.is_none() => {}
        _ if triple.ends_with("-msvc") => {
            let other = order.target.triples[0];
            ensure!(cfg!(windows), "{triple} needs Microsoft's tools; build it on Windows, or use {other}");
        }
        Linker::Xcode | Linker::TheApps if cfg!(target_os = "macos") => {}
        // Cargo links each backend's shared library even where only its code is wanted. This skips that.
        _ if !links => _ = cargo.env(linker_setting, "true"),
        Linker::Gcc { prefix, packages } => {
            let gcc = format!("{prefix}-gcc");
            require(&gcc, packages)?;
            cargo.env(linker_setting, gcc);
        }
        Linker::Zig { .. } => {
            cargo = zigbuild(subcommand)?;
            if order.target.is_windows() && cfg!(unix) {
                cargo.env(linker_setting, root().join("xtask/src/dist/zig-windows-arm64.sh"));
            }
        }
        Linker::Xcode | Linker::TheApps => {
            ensure!(
                !order.backends.contains(&"vulkan") || env::var_os("SDKROOT").is_some(),
                "Metal needs Apple's SDK; build on a Mac, name the SDK's folder in SDKROOT, or use `--backends cpu`"
            );
            cargo = zigbuild(subcommand)?;
        }
        Linker::Ndk { api_level } => {
            let tools = ndk_tools()?;
            let clang = tools.join(format!("{triple}{api_level}-clang{}", if cfg!(windows) { ".cmd" } else { "" }));
            cargo.env(linker_setting, &clang).env(format!("CC_{triple}"), &clang);
            cargo.env(format!("AR_{triple}"), tools.join("llvm-ar"));
        }
    }
    if let Some(flag) = cross::standard_library(triple)? {
        cargo.env("CARGO_ENCODED_RUSTFLAGS", flag);
    }
    cargo.arg("--target").arg(glibc.map_or(triple.into(), |glibc| format!("{triple}.{glibc}")));
    Ok(cargo)
}

/// cargo-zigbuild, which is installed with Zig from PyPI.
fn zigbuild(subcommand: &str) -> Result<Command> {
    let python = python("zig").context("Zig, which links this target, can't be installed; it needs Python 3")?;
    let python = Path::new(python.get_program());
    let mut zigbuild = cargo_like(python.with_file_name("cargo-zigbuild"), subcommand);
    zigbuild.env("CARGO_ZIGBUILD_PYTHON_PATH", python);
    Ok(zigbuild)
}

fn ndk_tools() -> Result<PathBuf> {
    let advice = "install Android's NDK and name its folder in ANDROID_NDK_HOME, or use --only-static";
    let ndk = env::var_os("ANDROID_NDK_HOME").with_context(|| format!("there is no linker for Android; {advice}"))?;
    let hosts = Path::new(&ndk).join("toolchains/llvm/prebuilt");
    let host = hosts.read_dir().ok().and_then(|mut hosts| hosts.next()?.ok());
    Ok(host.with_context(|| format!("{} holds no compiler; {advice}", hosts.display()))?.path().join("bin"))
}
