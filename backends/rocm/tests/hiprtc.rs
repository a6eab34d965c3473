//! The kernels through the real hiprtc, which needs no GPU.

use brisq_simt::{Compiled, Compiler, Dialect, Library, Source};
use brisq_stand_in::{library_or_skip, samples};

/// With each one's wave size.
const TARGETS: [(&str, u8); 5] =
    [("gfx90a:sramecc+:xnack-", 64), ("gfx942", 64), ("gfx1030", 32), ("gfx1100", 32), ("gfx1201", 32)];

/// A code object describes its kernel in MessagePack, where a number below 128 is the byte after its key.
fn described(code: &[u8], key: &str) -> Option<u8> {
    code.windows(key.len() + 1).find_map(|bytes| bytes.strip_prefix(key.as_bytes())).map(|value| value[0])
}

fn builds_without_spills(builds: impl Iterator<Item = (Source, (&'static str, u8))>) {
    let Some(file) = library_or_skip("BRISQ_TEST_HIPRTC") else { return };
    let compiler = Compiler::new(Library::load(&file).unwrap(), "hiprtc").unwrap();
    let mut faults = Vec::new();
    for (source, (target, wave)) in builds {
        let options = ["-O3", &format!("--offload-arch={target}")];
        let Compiled { code, log, .. } = compiler.compile(&source, &options, "Code").unwrap();
        let found = [".wavefront_size", ".vgpr_spill_count"].map(|key| described(&code, key));
        if found != [Some(wave), Some(0)] || log.contains("warning") {
            faults.push(format!("{} for {target} has this wave size and spills: {found:?} {log}", source.name));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
#[ignore = "hiprtc takes 450 MB"]
fn some_kernels_build_without_spills() {
    let chosen = Source::all(&[Dialect::Hip]).into_iter().filter(|source| samples(&source.name));
    builds_without_spills(chosen.zip(TARGETS.into_iter().cycle()));
}

#[test]
#[ignore = "makes hundreds of builds"]
fn every_kernel_builds_without_spills_for_every_gpu() {
    let sources = Source::all(&[Dialect::Hip]).into_iter();
    builds_without_spills(sources.flat_map(|source| TARGETS.map(|target| (source.clone(), target))));
}
