//! Where plugin files lie, and what they are called.

use std::env::consts::{DLL_EXTENSION, DLL_PREFIX};
use std::io;
use std::path::{Path, PathBuf};

/// The folders that an installation keeps its plugins in.
pub(super) fn installed_folders() -> Vec<PathBuf> {
    let executable = std::env::current_exe().and_then(std::fs::canonicalize).ok();
    let beside = executable.as_deref().and_then(Path::parent);
    let shared = beside.and_then(Path::parent).map(|prefix| prefix.join("lib").join("brisq"));
    let library = super::library::own_file().and_then(|file| file.canonicalize().ok());
    let of_library = library.as_deref().and_then(Path::parent).filter(|&folder| Some(folder) != beside);

    let mut folders = Vec::new();
    if let Some(folder) = of_library {
        folders.push(folder.to_owned());
        folders.push(folder.join("brisq"));
    }
    folders.extend(beside.map(Path::to_owned));
    folders.extend(shared);
    folders
}

/// The shared libraries in a folder, by name.
pub(super) fn libraries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let has_extension = |path: &Path| {
        path.extension()
            .is_some_and(|found| ["so", "dll", "dylib"].iter().any(|known| found.eq_ignore_ascii_case(known)))
    };
    let entries = folder.read_dir()?.filter_map(|entry| Some(entry.ok()?.path()));
    let mut paths: Vec<PathBuf> = entries.filter(|path| has_extension(path) && path.is_file()).collect();
    paths.sort();
    Ok(paths)
}

/// The backend that a file's name promises: `opencl` for `libbrisq_opencl_adreno.so`.
pub(super) fn backend_name(path: &Path) -> Option<&str> {
    let stem = path.file_stem()?.to_str()?;
    stem.strip_prefix("lib").unwrap_or(stem).strip_prefix("brisq_")?.split('_').next()
}

/// Whether a library lies where Cargo built it: beside the same crate's `rlib`.
pub(super) fn is_cargo_output(path: &Path) -> bool {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    path.with_file_name(format!("lib{}.rlib", stem.strip_prefix("lib").unwrap_or(&stem))).is_file()
}

/// What a backend's plugin is called on this system.
pub(super) fn file_name(backend: &str) -> String {
    format!("{DLL_PREFIX}brisq_{backend}.{DLL_EXTENSION}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plugins_names_promise_a_backend() {
        let name = |file: &'static str| backend_name(Path::new(file));
        assert_eq!(name("libbrisq_cpu.so"), Some("cpu"));
        assert_eq!(name("brisq_opencl_adreno.dll"), Some("opencl"));
        assert_eq!(name("libbrisq.dylib"), None);
        assert_eq!(name("libc.so"), None);
    }
}
