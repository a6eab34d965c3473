//! Compiling kernels with NVRTC, which comes with the CUDA toolkit and not with the driver.

use std::path::Path;

use brisq_simt::{Compiler, Library, Source};
use tensor_ir::{Error, Result};

use crate::ptx;

/// CUDA 13 dropped the GPUs before this compute capability.
const OLDEST_IN_13: u32 = 75;

/// What to do if there is no NVRTC.
pub(crate) const ADVICE: &str = "install NVRTC from the CUDA toolkit, or name its library in BRISQ_NVRTC";

/// An NVRTC whose code this driver loads, and that knows this GPU.
pub(crate) fn find(driver_major: i32, capability: u32) -> Result<Compiler> {
    let newest = if capability < OLDEST_IN_13 { 12 } else { driver_major.min(13) };
    let library = match std::env::var_os("BRISQ_NVRTC").filter(|file| !file.is_empty()) {
        Some(file) => Library::load(Path::new(&file))?,
        None => {
            let name =
                |major| if cfg!(windows) { format!("nvrtc64_{major}0_0.dll") } else { format!("libnvrtc.so.{major}") };
            let names: Vec<String> = (12..=newest).rev().map(name).collect();
            Library::find(&names, &["CUDA_PATH", "CUDA_HOME"], &["/usr/local/cuda", "/opt/cuda"])?
        }
    };
    let compiler = Compiler::new(library.clone(), "nvrtc")?;
    let (major, minor) = compiler.version();
    if !(12..=newest).contains(&major) {
        return Err(Error::unsupported(format!("NVRTC {major}.{minor} doesn't suit this driver and GPU")));
    }
    // NVRTC asks the system for this by name, and some versions don't look in their own folder. Once it is loaded, the
    // system knows it. If it isn't there, it may still be in the system's folders, and else NVRTC says what it lacks.
    let builtins = if cfg!(windows) {
        format!("nvrtc-builtins64_{major}{minor}.dll")
    } else {
        format!("libnvrtc-builtins.so.{major}.{minor}")
    };
    if let Err(error) = library.load_beside(&builtins) {
        log::debug!("{error}");
    }
    Ok(compiler)
}

/// Machine code, which a driver takes from any NVRTC of its major version. For a GPU that is newer than NVRTC, PTX.
pub(crate) fn compile(compiler: &Compiler, source: &Source, capability: u32) -> Result<Vec<u8>> {
    match compiler.compile(source, &[&format!("--gpu-architecture=sm_{capability}")], "CUBIN") {
        Ok(compiled) => Ok(compiled.code),
        Err(error) if capability > ptx::CAPABILITY => ptx::compile(compiler, source).map_err(|_| error),
        Err(error) => Err(error),
    }
}
