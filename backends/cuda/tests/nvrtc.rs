//! The kernels through the real NVRTC, which needs no GPU.

use brisq_simt::{Compiler, Dialect, Library, Source};
use brisq_stand_in::{library_in, samples};

/// What a GPU may be asked to run.
fn sources_for(capability: u32) -> Vec<Source> {
    match capability {
        ..75 => Source::all(&[Dialect::Cuda]),
        75 => Source::all(&[Dialect::Cuda, Dialect::CudaTuring]),
        _ => Source::all(&[Dialect::Cuda, Dialect::CudaTensorCores]),
    }
}

fn builds_without_spills(variable: &str, builds: impl Iterator<Item = (Source, u32)>) {
    let file = library_in(variable);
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
    let is_chosen = |source: &Source| samples(&source.name) || source.name == "brisq_gemm_Q2_0_wide_sm80";
    let chosen = sources_for(80).into_iter().filter(is_chosen);
    builds_without_spills("BRISQ_TEST_NVRTC", chosen.zip(CAPABILITIES[1..].iter().copied().cycle()));
}

#[test]
#[ignore = "needs NVRTC 12"]
fn the_oldest_nvrtc_builds_for_the_oldest_gpu() {
    let chosen = sources_for(61).into_iter().filter(|source| source.name == "brisq_norm_gemv_Q2_0_1");
    builds_without_spills("BRISQ_TEST_NVRTC_12", chosen.map(|source| (source, 61)));
}

/// A test for each GPU, so that one can be run alone.
macro_rules! every_kernel_builds_without_spills {
    ($($name:ident: $capability:literal),*) => {
        const CAPABILITIES: &[u32] = &[$($capability),*];
        $(#[test]
        #[ignore = "makes hundreds of builds"]
        fn $name() {
            let builds = sources_for($capability).into_iter().map(|source| (source, $capability));
            builds_without_spills("BRISQ_TEST_NVRTC", builds);
        })*
    };
}

every_kernel_builds_without_spills! {
    slow_sm_75: 75, slow_sm_80: 80, slow_sm_86: 86, slow_sm_89: 89, slow_sm_90: 90, slow_sm_100: 100, slow_sm_120: 120
}
