//! `cargo xtask dist`: builds an archive for one of the table's targets. `docs/platforms.md` describes it.

mod archive;
mod compile;
mod emulator;
pub(crate) mod generated;
mod layout;
mod licences;
mod order;
pub(crate) mod prove;
mod reference;
mod table;
mod target;
mod toolchain;
mod unpacked;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use self::order::Order;
use crate::cross;
use crate::workspace::Workspace;

pub(crate) fn run(arguments: &[&str]) -> Result<()> {
    if arguments.iter().any(|&word| word == "--help" || word == "-h") {
        println!("{}", order::USAGE);
    } else if arguments.contains(&"--list") {
        println!("{}", order::listing(table::TARGETS));
    } else {
        let order = Order::parse(arguments, &cross::host()?)?;
        if order.only_check {
            return compile::check(&order, &Workspace::read()?);
        }
        println!("{}", make(&order)?.display());
    }
    Ok(())
}

/// Builds the archive, and returns its file.
fn make(order: &Order) -> Result<PathBuf> {
    let workspace = Workspace::read()?;
    let out = order.out.clone().unwrap_or_else(|| workspace.target_folder.join("archives"));
    fs::create_dir_all(&out)
        .with_context(|| format!("can't make {}; name another folder with --out", out.display()))?;
    let built = compile::build(order, &workspace)?;

    // Inside that folder, so that the archive appears whole, by a rename.
    let work = tempfile::tempdir_in(&out).with_context(|| format!("can't write in {}", out.display()))?;
    let folder = work.path().join(order.name());
    layout::fill(&folder, order, &built, &workspace)?;
    let [archive, checksum] = archive::pack(order, &folder)?;
    for name in [&archive, &checksum] {
        fs::rename(work.path().join(name), out.join(name)).with_context(|| format!("can't write {name}"))?;
    }
    Ok(out.join(archive))
}
