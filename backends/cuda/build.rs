//! Embeds the PTX in the file that `BRISQ_CUDA_PTX` names, if there is one. `cargo xtask ptx` makes such a file.

use std::path::Path;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-env-changed=BRISQ_CUDA_PTX");
    let mut bundle = Vec::new();
    if let Some(path) = env::var_os("BRISQ_CUDA_PTX").filter(|path| !path.is_empty()) {
        let path = Path::new(&path);
        println!("cargo::rerun-if-changed={}", path.display());
        match fs::read(path) {
            Ok(content) if content.starts_with(b"// brisq ptx 1 ") && content.ends_with(b"\0") => bundle = content,
            Ok(_) => println!("cargo::error={} wasn't made by this version's `cargo xtask ptx`", path.display()),
            Err(error) => println!("cargo::error={} can't be read ({error}); give its whole path", path.display()),
        }
    }
    let folder = env::var_os("OUT_DIR").expect("cargo names a folder");
    fs::write(Path::new(&folder).join("kernels.ptx"), bundle).expect("cargo's folder can be written");
}
