//! Where each file lies in an archive.

use std::fs;
use std::path::Path;

use anyhow::Result;

use super::compile::Built;
use super::licences;
use super::order::{Order, Statics};
use crate::capi;
use crate::shell::{copy_into, root};
use crate::workspace::{Workspace, files};

pub(super) fn fill(top: &Path, order: &Order, built: &Built, workspace: &Workspace) -> Result<()> {
    if let Some(command) = &built.command {
        copy_into(command, &top.join("bin"))?;
        // Even if it is empty, it shows where a plugin goes.
        fs::create_dir_all(top.join("lib/brisq"))?;
    }
    for file in &built.plugins {
        copy_into(file, &top.join("lib/brisq"))?;
    }
    for file in &built.c_library {
        if let Some(folder) = folder_of(&file.to_string_lossy(), order.statics) {
            copy_into(file, &top.join(folder))?;
        }
    }
    capi::describe(top, &built.system_libraries)?;

    for name in ["README.md", "LICENSE-MIT", "LICENSE-APACHE"] {
        copy_into(&root().join(name), top)?;
    }
    for page in files(&["md", "svg"])?.iter().filter(|path| path.starts_with("docs/")) {
        copy_into(&root().join(page), &top.join(page).with_file_name(""))?;
    }
    fs::write(top.join("LICENSE-THIRD-PARTY"), licences::third_parties(order, workspace)?)?;
    if let Some(notices) = licences::of_rust()? {
        fs::copy(notices, top.join("LICENSE-RUST.html"))?;
    }
    Ok(())
}

/// The folder for one of the files that cargo makes of the C library, unless it is left out.
fn folder_of(file: &str, statics: Statics) -> Option<&'static str> {
    let ends_with = |endings: &[&str]| endings.iter().any(|ending| file.ends_with(ending));
    if ends_with(&[".dll"]) {
        // Windows looks for a DLL where it looks for programs.
        Some("bin")
    } else if ends_with(&[".so", ".dylib", ".dll.a", ".dll.lib"]) {
        Some("lib")
    } else {
        (ends_with(&[".a", ".lib"]) && statics != Statics::Without).then_some("lib")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_static_library_is_told_from_an_import_library() {
        let files = ["brisq.dll", "libbrisq.dll.a", "brisq.dll.lib", "libbrisq.a", "brisq.lib", "brisq.pdb"];
        let (bin, lib) = (Some("bin"), Some("lib"));
        assert_eq!(files.map(|file| folder_of(file, Statics::Without)), [bin, lib, lib, None, None, None]);
        assert_eq!(files.map(|file| folder_of(file, Statics::With)), [bin, lib, lib, lib, lib, None]);
    }
}
