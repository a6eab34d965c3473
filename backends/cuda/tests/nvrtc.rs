//! The kernels through the real NVRTC, which needs no GPU.

use brisq_simt::{Compiler, Dialect, Library, Source};
use brisq_stand_in::{library_in, samples};

const DIALECTS: [Dialect; 2] = [Dialect::Cuda, Dialect::CudaTensorCores];

fn builds_without_spills(builds: impl Iterator<Item = (Source, u32)>) {
    let file = library_in("BRISQ_TEST_NVRTC");
    let compiler = Compiler::new(Library::load(&file).unwrap(), "nvrtc").unwrap();
    let mut faults = Vec::new();
    for (source, capability) in builds {
        let options = [&format!("--gpu-architecture=sm_{capability}"), "--ptxas-options=--verbose"];
        let log = compiler.compile(&source, &options, "CUBIN").unwrap().log;
        let reports: Vec<&str> = log.lines().filter(|line| line.contains("spill")).collect();
        let is_clean = |report: &&str| report.contains(" 0 bytes spill stores, 0 bytes spill loads");
        if reports.is_empty() || !reports.iter().all(is_clean) || log.contains("warning") {
            faults.push(format!("{} for sm_{capability}: {log}", source.name));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
#[ignore = "needs NVRTC"]
fn some_kernels_build_without_spills() {
    let chosen = Source::all(&DIALECTS).into_iter().filter(|source| samples(&source.name));
    builds_without_spills(chosen.zip(CAPABILITIES.iter().copied().cycle()));
}

/// A test for each GPU, so that one can be run alone.
macro_rules! every_kernel_builds_without_spills {
    ($($name:ident: $capability:literal),*) => {
        const CAPABILITIES: &[u32] = &[$($capability),*];
        $(#[test]
        #[ignore = "makes over a hundred builds"]
        fn $name() {
            builds_without_spills(Source::all(&DIALECTS).into_iter().map(|source| (source, $capability)));
        })*
    };
}

every_kernel_builds_without_spills! {
    slow_sm_75: 75, slow_sm_80: 80, slow_sm_86: 86, slow_sm_89: 89, slow_sm_90: 90, slow_sm_100: 100, slow_sm_120: 120
}
