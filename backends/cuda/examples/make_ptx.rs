//! Writes every kernel's PTX to a file, for a build to embed. `cargo xtask ptx` runs it with a suitable NVRTC.

use std::error::Error;
use std::path::PathBuf;

fn main() -> Result<(), Box<dyn Error>> {
    let file = PathBuf::from(std::env::args_os().nth(1).ok_or("usage: make_ptx FILE")?);
    let partial = file.with_added_extension("partial");
    std::fs::write(&partial, brisq_cuda::make_ptx()?)?;
    Ok(std::fs::rename(partial, file)?)
}
