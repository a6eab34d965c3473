//! The kernels through the real hiprtc, which needs no GPU.

use brisq_simt::{Compiled, Compiler, Dialect, Library, Source};
use brisq_stand_in::{library_in, samples};

/// A code object describes its kernel in MessagePack, where a number below 128 is the byte after its key.
fn described(code: &[u8], key: &str) -> Option<u8> {
    code.windows(key.len() + 1).find_map(|bytes| bytes.strip_prefix(key.as_bytes())).map(|value| value[0])
}

fn builds_without_spills((target, wave): (&str, u8), is_chosen: fn(&str) -> bool) {
    let file = library_in("BRISQ_TEST_HIPRTC");
    let compiler = Compiler::new(Library::load(&file).unwrap(), "hiprtc").unwrap();
    let mut faults = Vec::new();
    for source in Source::all(&[Dialect::Hip]).into_iter().filter(|source| is_chosen(&source.name)) {
        let options = ["-O3", &format!("--offload-arch={target}")];
        let Compiled { code, log, .. } = compiler.compile(&source, &options, "Code").unwrap();
        let found = [".wavefront_size", ".vgpr_spill_count"].map(|key| described(&code, key));
        if found != [Some(wave), Some(0)] || log.contains("warning") {
            faults.push(format!("{} for {target} has this wave size and spills: {found:?} {log}", source.name));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// Tests for each GPU, with its target and wave size, so that one can be run alone.
macro_rules! gpus {
    ($($name:ident: $target:expr),*) => {$(
        mod $name {
            use super::*;

            #[test]
            #[ignore = "hiprtc takes 450 MB"]
            fn slow_some_kernels_build_without_spills() {
                builds_without_spills($target, samples);
            }

            #[test]
            #[ignore = "makes over a hundred builds"]
            fn slow_the_others_do_too() {
                builds_without_spills($target, |kernel| !samples(kernel));
            }
        }
    )*};
}

gpus! {
    gfx90a: ("gfx90a:sramecc+:xnack-", 64),
    gfx942: ("gfx942", 64),
    gfx1030: ("gfx1030", 32),
    gfx1100: ("gfx1100", 32),
    gfx1201: ("gfx1201", 32)
}
