//! The kernel library's source: the files in `library`, around every variant of [`brisq_simt`]'s kernels.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::fmt::Write;

use brisq_simt::{Dialect, Source};

const ENTRY: &str = include_str!("../library/entry.h");
const DEVICES: &str = include_str!("../library/devices.h");
const EXPORTS: &str = include_str!("../library/exports.cpp");

/// The kernel library as one C++ file, which `cargo xtask plugin sycl` compiles with `icpx`.
pub fn library_source() -> String {
    let sources = sources();
    let mut text = format!("#line 1 \"entry.h\"\n{ENTRY}");
    sources.iter().for_each(|source| text += &enclosed(source));
    text += "static const Entry ENTRIES[] = {\n";
    for Source { name, .. } in &sources {
        let _ = writeln!(text, "    entry<{name}::Variant>(\"{name}\", decltype(&{name}::Variant::run)()),");
    }
    let _ = writeln!(text, "}};\nstatic const uint64_t VERSION = {:#x}u;", version(&sources));
    text + &format!("#line 1 \"devices.h\"\n{DEVICES}#line 1 \"exports.cpp\"\n{EXPORTS}")
}

/// What the library that is made from this crate's source holds.
pub(crate) struct Contents {
    /// A checksum of that source, and so of its functions' types and its kernels' parameters.
    pub(crate) version: u64,
    /// Its kernels.
    pub(crate) names: Vec<CString>,
}

impl Contents {
    pub(crate) fn expected() -> Self {
        let sources = sources();
        let name = |source: &Source| CString::new(source.name.as_str()).expect("a kernel's name is an identifier");
        Self { version: version(&sources), names: sources.iter().map(name).collect() }
    }
}

fn version(sources: &[Source]) -> u64 {
    let texts = [ENTRY, DEVICES, EXPORTS].into_iter().chain(sources.iter().map(|source| source.text.as_str()));
    // FNV-1a. The standard library's hash may differ between compilers.
    let mix = |sum: u64, byte| (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    texts.flat_map(str::bytes).fold(0xcbf2_9ce4_8422_2325, mix)
}

fn sources() -> Vec<Source> {
    Source::all(&[Dialect::Sycl, Dialect::SyclF16])
}

/// A kernel in a namespace of its own, which its macros don't outlive.
fn enclosed(Source { name, text, .. }: &Source) -> String {
    let defined = text.lines().filter_map(|line| line.strip_prefix("#define ")?.split([' ', '(']).next());
    let undefined: String = BTreeSet::from_iter(defined).iter().map(|name| format!("#undef {name}\n")).collect();
    format!("namespace {name} {{\n{text}}}\n{undefined}")
}
