//! Writes kernels' PTX to a file, for a build to embed. `cargo xtask ptx` runs it with a suitable NVRTC.
//!
//! With names after the file's, it writes only those kernels.

use std::error::Error;
use std::path::PathBuf;

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args_os().skip(1);
    let file = PathBuf::from(arguments.next().ok_or("usage: make_ptx FILE [KERNEL...]")?);
    let names: Vec<_> = arguments.collect();
    let bundle = brisq_cuda::make_ptx_of(|name| names.is_empty() || names.iter().any(|chosen| chosen == name))?;
    let partial = file.with_added_extension("partial");
    std::fs::write(&partial, bundle)?;
    Ok(std::fs::rename(partial, file)?)
}
