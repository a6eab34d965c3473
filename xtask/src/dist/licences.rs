//! The notices that others' code asks to travel with it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::compile::selection;
use super::order::Order;
use crate::shell::{Run, cargo, command, root};
use crate::workspace::{Outsider, Workspace, dependencies};

const NOTICE_NAMES: [&str; 5] = ["licen", "copying", "copyright", "notice", "unlicense"];
const GGML: &str = "ggml (MIT), for the constant tables of its formats";
const GGML_COPYRIGHT: &str = "Copyright (c) 2023-2026 The ggml authors";

/// Every crate that the order's files contain, under the text of its licence.
pub(super) fn third_parties(order: &Order, workspace: &Workspace) -> Result<String> {
    let mut tree = cargo("tree --edges normal,no-proc-macro --prefix none --target");
    let tree = tree.arg(order.triple).args(selection(order, workspace)?).read()?;
    let is_inside = |package: &&Outsider| {
        let (name, version) = (&*package.name, format!("v{}", package.version));
        tree.lines().any(|line| line.split(' ').take(2).eq([name, &version]))
    };

    let mut users: BTreeMap<String, Vec<String>> = BTreeMap::new();
    users.insert(mit(GGML_COPYRIGHT)?, vec![GGML.into()]);
    for package in dependencies(order.triple)?.iter().filter(is_inside) {
        for text in notices(package)? {
            users.entry(text).or_default().push(format!("{} {} ({})", package.name, package.version, package.licence));
        }
    }
    let mut sections: Vec<_> = users.iter().map(|(text, users)| format!("{}\n\n{text}\n", users.join("\n"))).collect();
    sections.sort();
    sections
        .insert(0, "brisq contains these works of others, and Rust's standard library (MIT OR Apache-2.0).\n".into());
    Ok(sections.join(&format!("\n{}\n\n", "=".repeat(80))))
}

/// The notices of Rust's standard library, which toolchains from rustup have.
pub(super) fn of_rust() -> Result<Option<PathBuf>> {
    let sysroot = command("rustc").args(["--print", "sysroot"]).read()?;
    Ok(Some(Path::new(sysroot.trim()).join("share/doc/rust/COPYRIGHT-library.html")).filter(|file| file.is_file()))
}

fn notices(package: &Outsider) -> Result<Vec<String>> {
    let mut texts = Vec::new();
    for entry in fs::read_dir(&package.folder).with_context(|| format!("can't list {}", package.folder.display()))? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        if path.is_file() && NOTICE_NAMES.iter().any(|start| name.starts_with(start)) {
            texts.push(String::from_utf8_lossy(&fs::read(&path)?).replace('\r', "").trim_matches('\n').to_owned());
        }
    }
    // Some crates name their licence and leave its text out.
    if texts.is_empty() {
        let authors = if package.authors.is_empty() {
            format!("The {} authors", package.name)
        } else {
            package.authors.join(", ")
        };
        texts.push(match &package.licence {
            licence if licence.contains("MIT") => mit(&format!("Copyright (c) {authors}"))?,
            licence => format!("By {authors}. The crate has no text of its own for {licence}."),
        });
    }
    Ok(texts)
}

/// The MIT licence under another's copyright line.
fn mit(copyright: &str) -> Result<String> {
    let ours = fs::read_to_string(root().join("LICENSE-MIT")).context("can't read LICENSE-MIT")?;
    let lines = ours.lines().map(|line| if line.starts_with("Copyright") { copyright } else { line });
    Ok(lines.collect::<Vec<_>>().join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crate_gives_its_own_texts_or_the_standard_one() {
        let folder = tempfile::tempdir().unwrap();
        let package = Outsider {
            name: "small".into(),
            version: "1.0.0".into(),
            licence: "MIT OR Zlib".into(),
            authors: Vec::new(),
            folder: folder.path().into(),
            links: None,
        };
        let standard = notices(&package).unwrap().concat();
        assert!(standard.contains("Copyright (c) The small authors\n") && standard.contains("Permission is hereby"));
        assert!(!standard.contains("brisq"));

        fs::write(folder.path().join("Licence.md"), "Ours\r\nto give\r\n").unwrap();
        fs::write(folder.path().join("README.md"), "Not this").unwrap();
        assert_eq!(notices(&package).unwrap(), ["Ours\nto give"]);
    }
}
