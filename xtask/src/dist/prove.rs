//! `cargo xtask prove`: holds each target to what the table says of it.

use anyhow::{Result, ensure};

use super::order::{Order, Statics};
use super::table::TARGETS;
use super::target::{Proof, Target};
use super::unpacked::Unpacked;
use super::{compile, reference};
use crate::shell::{Run, copy_into, step};
use crate::vulkan::give_lavapipe;
use crate::workspace::Workspace;

/// The target of the machine that these checks run on.
const OWN: &str = "linux-x64";
const MOST_BYTES: u64 = 15_000_000;
const CPU_TOOLS: [&str; 2] = ["export-lora", "cvector-generator"];

pub(crate) fn run(only: Option<&str>) -> Result<()> {
    let chosen = |target: &&Target| target.switched_off.is_none() && only.is_none_or(|name| name == target.name);
    ensure!(TARGETS.iter().any(|target| chosen(&target)), "there is no such target; see `cargo xtask dist --list`");
    for target in TARGETS.iter().filter(chosen) {
        step(target.name, || if target.name == OWN { prove_own(target) } else { prove_other(target) })?;
    }
    Ok(())
}

fn prove_other(target: &'static Target) -> Result<()> {
    let quick = |backends| Order { unoptimised: true, ..Order::new(target, backends) };
    let linked = target.backends_from(Proof::Linked);
    if !linked.is_empty() {
        let unpacked = Unpacked::new(quick(linked.clone()))?;
        if !target.backends_at(Proof::Run).is_empty() {
            unpacked.works()?;
        }
    }
    if !target.backends_at(Proof::Compiled).is_empty() {
        let order = Order { statics: Statics::Only, ..quick(target.backends_from(Proof::Compiled)) };
        ensure!(Unpacked::new(order)?.top.join("lib/libbrisq.a").is_file(), "the archive has no static library");
    }
    // What can't be linked here: the command, the shared library and the plugins.
    let whole = quick(target.all_backends());
    if whole.backends != linked && whole.statics != Statics::Only {
        compile::check(&Order { only_check: true, ..whole }, &Workspace::read()?)?;
    }
    Ok(())
}

/// The real CPU archive, one with every backend but that, and a plugin that moves from the second to the first.
fn prove_own(target: &'static Target) -> Result<()> {
    let cpu = Unpacked::new(Order::new(target, vec!["cpu"]))?;
    println!("the CPU archive has {} bytes", cpu.archive_bytes);
    ensure!(cpu.archive_bytes <= MOST_BYTES, "the CPU archive may have only {MOST_BYTES} bytes");
    cpu.works()?;

    let others = target.backends_from(Proof::Linked).into_iter().filter(|&backend| backend != "cpu").collect();
    let gpus = Unpacked::new(Order { unoptimised: true, ..Order::new(target, others) })?;
    gpus.loads_its_plugins()?;
    ensure!(cpu.has_cpu_kernels()? && !gpus.has_cpu_kernels()?, "CPU kernels belong in just the archive with cpu");
    for tool in CPU_TOOLS {
        let has_tool = |unpacked: &Unpacked| anyhow::Ok(unpacked.brisq("--help")?.read()?.contains(tool));
        ensure!(has_tool(&cpu)? && !has_tool(&gpus)?, "{tool} belongs in just the archive with cpu");
    }

    copy_into(&gpus.top.join("lib/brisq/libbrisq_vulkan.so"), &cpu.top.join("lib/brisq"))?;
    for unpacked in [&gpus, &cpu] {
        let mut on_vulkan = unpacked.brisq("perplexity --device vulkan --no-fallback")?;
        reference::check(give_lavapipe(&mut on_vulkan)?, "llama.gguf")?;
    }
    Ok(())
}
