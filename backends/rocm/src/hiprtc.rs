//! Compiling kernels with hiprtc, which comes with HIP.

use brisq_simt::{Compiler, Source};
use tensor_ir::Result;

use crate::api;

/// The hiprtc of this major version of HIP.
pub(crate) fn find(major: i32) -> Result<Compiler> {
    let names = if cfg!(windows) {
        (0..=20).rev().map(|minor| format!("hiprtc{major:02}{minor:02}.dll")).collect()
    } else {
        vec![format!("libhiprtc.so.{major}")]
    };
    Compiler::new(api::find(&names)?, "hiprtc")
}

pub(crate) fn compile(compiler: &Compiler, source: &Source, target: &str) -> Result<Vec<u8>> {
    Ok(compiler.compile(source, &["-O3", &format!("--offload-arch={target}")], "Code")?.code)
}
