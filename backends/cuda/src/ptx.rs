//! The kernels as PTX, which the driver compiles for any GPU from Turing on, and keeps in a cache of its own.
//!
//! A bundle is each kernel's PTX with its NUL. Each starts with a comment that gives the bundle's version, the kernel's
//! name and a checksum of its source, so PTX that was made from another source is never used.

use brisq_simt::{Compiler, Dialect, Source};
use tensor_ir::Result;

use crate::nvrtc;

/// The compute capability that the PTX is for, unless a kernel needs later tensor cores.
pub(crate) const CAPABILITY: u32 = 75;
const DIALECTS: [Dialect; 3] = [Dialect::Cuda, Dialect::CudaTuring, Dialect::CudaTensorCores];

/// Each kernel's heading and its deflated PTX. It is empty unless the build was given a bundle.
static EMBEDDED: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/kernels.rs"));

pub(crate) fn serves(capability: u32) -> bool {
    capability >= CAPABILITY && !EMBEDDED.is_empty()
}

pub(crate) fn embedded(source: &Source) -> Option<Vec<u8>> {
    find(EMBEDDED, source)
}

/// Compiles every kernel with NVRTC, which needs no GPU. A build embeds the result if `BRISQ_CUDA_PTX` names a file
/// that holds it. A driver refuses PTX from an NVRTC that is newer than itself, so `BRISQ_NVRTC` should name 12.0.
pub fn make_ptx() -> Result<Vec<u8>> {
    make_ptx_of(|_| true)
}

/// The same, for only the kernels whose names are chosen.
pub fn make_ptx_of(is_chosen: impl Fn(&str) -> bool) -> Result<Vec<u8>> {
    let compiler = nvrtc::find(i32::MAX, CAPABILITY)?;
    let mut sources = Source::all(&DIALECTS);
    sources.retain(|source| is_chosen(&source.name));
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let shares = sources.chunks(sources.len().div_ceil(threads).max(1));
    let parts: Result<Vec<Vec<u8>>> = std::thread::scope(|scope| {
        let workers: Vec<_> = shares.map(|share| scope.spawn(|| bundle(&compiler, share))).collect();
        workers.into_iter().map(|worker| worker.join().expect("compiling doesn't panic")).collect()
    });
    Ok(parts?.concat())
}

fn bundle(compiler: &Compiler, sources: &[Source]) -> Result<Vec<u8>> {
    let mut bundle = Vec::new();
    for source in sources {
        bundle.extend(heading(source).bytes());
        bundle.push(b'\n');
        bundle.extend(compile(compiler, source)?);
    }
    Ok(bundle)
}

pub(crate) fn compile(compiler: &Compiler, source: &Source) -> Result<Vec<u8>> {
    let capability = source.tensor_cores.unwrap_or(CAPABILITY);
    Ok(compiler.compile(source, &[&format!("--gpu-architecture=compute_{capability}")], "PTX")?.code)
}

fn find(kernels: &[(&str, &[u8])], source: &Source) -> Option<Vec<u8>> {
    let heading = heading(source);
    let (_, deflated) = kernels.iter().find(|kernel| kernel.0 == heading)?;
    miniz_oxide::inflate::decompress_to_vec(deflated).ok()
}

fn heading(source: &Source) -> String {
    // FNV-1a. The standard library's hash may differ between the compilers that make and embed a bundle.
    let mix = |sum: u64, byte| (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("// brisq ptx 1 {} {:016x}", source.name, source.text.bytes().fold(0xcbf2_9ce4_8422_2325, mix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bundle_serves_only_the_sources_that_it_was_made_from() {
        let sources = Source::all(&[Dialect::Cuda]);
        let named = |name| sources.iter().find(|source| source.name == name).unwrap().clone();
        let [map, norm, mut changed] = ["brisq_map", "brisq_norm", "brisq_norm"].map(named);
        changed.text += " ";
        let [first, second] = [&b"first\0"[..], b"second\0"].map(|ptx| miniz_oxide::deflate::compress_to_vec(ptx, 1));
        let kernels = [(&*heading(&map), &*first), (&*heading(&norm), &*second)];
        assert_eq!(find(&kernels, &map).unwrap(), b"first\0");
        assert_eq!(find(&kernels, &norm).unwrap(), b"second\0");
        assert_eq!(find(&kernels, &changed), None);
    }
}
