//! Embeds the PTX in the file that `BRISQ_CUDA_PTX` names, if there is one. `cargo xtask ptx` makes such a file.
//!
//! Each kernel is deflated alone, so that the plugin is small and inflates only those that a model uses.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

const DEFLATE_LEVEL: u8 = 6;

fn main() {
    println!("cargo::rerun-if-env-changed=BRISQ_CUDA_PTX");
    let path = env::var_os("BRISQ_CUDA_PTX").filter(|path| !path.is_empty());
    let bundle = path.and_then(|path| read(Path::new(&path))).unwrap_or_default();

    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo names a folder"));
    let mut table = String::new();
    for (index, entry) in bundle.split_inclusive('\0').enumerate() {
        let (heading, ptx) = entry.split_once('\n').unwrap_or((entry, ""));
        let file = folder.join(format!("{index}.deflated"));
        let deflated = miniz_oxide::deflate::compress_to_vec(ptx.as_bytes(), DEFLATE_LEVEL);
        fs::write(&file, deflated).expect("cargo's folder can be written");
        let _ = writeln!(table, "({heading:?}, include_bytes!({file:?})),");
    }
    fs::write(folder.join("kernels.rs"), format!("&[\n{table}]")).expect("cargo's folder can be written");
}

/// The bundle, or nothing once cargo has been told why not.
fn read(path: &Path) -> Option<String> {
    println!("cargo::rerun-if-changed={}", path.display());
    match fs::read_to_string(path) {
        Ok(bundle) if bundle.starts_with("// brisq ptx 1 ") && bundle.ends_with('\0') => return Some(bundle),
        Ok(_) => println!("cargo::error={} wasn't made by this version's `cargo xtask ptx`", path.display()),
        Err(error) => println!("cargo::error={} can't be read ({error}); give its whole path", path.display()),
    }
    None
}
