//! Where OpenVINO's C library may be. Only whole paths come of it, since the system's own search for a bare name can
//! reach the current folder, and misses pip's and conda's.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use tensor_ir::{Error, Result};

const VARIABLE: &str = "BRISQ_OPENVINO";

/// Where the libraries are below a folder that is named for them, or for Python's packages.
const NEAR: [&str; 3] = ["", "libs", "openvino/libs"];
/// Where an installation keeps them, below its top folder. A `*` stands for the rest of a name.
const INSTALLED: [&str; 12] = [
    // Intel's archive.
    "runtime/lib/*",
    "runtime/lib/*/Release",
    "runtime/bin/*/Release",
    // pip.
    "lib/python*/site-packages/openvino/libs",
    "lib64/python*/site-packages/openvino/libs",
    "lib/python*/dist-packages/openvino/libs",
    "Lib/site-packages/openvino/libs",
    "site-packages/openvino/libs",
    // conda, and distributions.
    "Library/bin",
    "lib64",
    "lib",
    MULTIARCH,
];
const MULTIARCH: &str = if cfg!(target_arch = "aarch64") { "lib/aarch64-linux-gnu" } else { "lib/x86_64-linux-gnu" };

/// The folder above a `bin`. Nobody named it, so only a real installation counts there.
const ABOVE: &str = "..";
/// Top folders, by a variable and the way from what it names. An active environment comes first.
const NAMED: [(&str, &str); 14] = [
    ("VIRTUAL_ENV", ""),
    ("CONDA_PREFIX", ""),
    ("INTEL_OPENVINO_DIR", ""),
    ("PYTHONPATH", ""),
    ("LD_LIBRARY_PATH", ""),
    ("HOME", ".local"),
    ("HOME", "Library/Python/*"),
    ("APPDATA", "Python/Python*"),
    ("PATH", if cfg!(windows) { "" } else { ABOVE }),
    ("HOME", ".pyenv/versions/*"),
    ("HOME", "intel/openvino*"),
    ("LOCALAPPDATA", "Programs/Python/Python*"),
    ("ProgramFiles(x86)", "Intel/openvino*"),
    ("ProgramFiles", "Intel/openvino*"),
];
const USUAL: [(&str, &str); 4] = [("/opt", "intel/openvino*"), ("/opt", "homebrew"), ("/usr", "local"), ("/usr", "")];

/// The C library's files, best first. There is at least one.
pub(crate) fn libraries(variable: &dyn Fn(&str) -> Option<OsString>) -> Result<Vec<PathBuf>> {
    if let Some(given) = variable(VARIABLE).filter(|given| !given.is_empty()) {
        let top = std::path::absolute(&given).unwrap_or_default();
        let files = if top.is_file() { vec![top] } else { below(&top, "") };
        let advice = "name OpenVINO's folder, or its openvino_c library";
        return some(files, format!("{VARIABLE} is {}, where there is no OpenVINO; {advice}", given.display()));
    }
    let named = NAMED.iter().flat_map(|&(name, pattern)| {
        std::env::split_paths(&variable(name).unwrap_or_default()).map(|root| (root, pattern)).collect::<Vec<_>>()
    });
    let roots = named.chain(USUAL.map(|(root, pattern)| (root.into(), pattern))).filter(|root| root.0.is_absolute());
    let mut files = Vec::new();
    for file in roots.flat_map(|(root, way)| below(&root, way)) {
        if !files.contains(&file) {
            files.push(file);
        }
    }
    some(files, format!("OpenVINO wasn't found; `pip install openvino`, or name its folder in {VARIABLE}"))
}

/// What `library` needs loaded first. Intel's archive leaves finding these to a script that users must source.
pub(crate) fn dependencies(library: &Path) -> Vec<PathBuf> {
    let runtime = library.ancestors().take(5).find(|folder| folder.ends_with("runtime"));
    let tbb_folders = runtime.into_iter().flat_map(|runtime| expand(runtime, "3rdparty/tbb/*"));
    let tbb = tbb_folders.filter_map(|folder| file_of(&folder, if cfg!(windows) { "tbb12" } else { "tbb" }));
    tbb.chain(library.parent().and_then(|folder| file_of(folder, "openvino"))).collect()
}

fn some(files: Vec<PathBuf>, otherwise: String) -> Result<Vec<PathBuf>> {
    if files.is_empty() { Err(Error::unsupported(otherwise)) } else { Ok(files) }
}

fn below(root: &Path, way: &str) -> Vec<PathBuf> {
    let (tops, near) = match way {
        ABOVE => (Vec::from_iter(root.parent().filter(|_| root.ends_with("bin")).map(Path::to_owned)), &[][..]),
        _ => (expand(root, way), &NEAR[..]),
    };
    let folders = tops.iter().flat_map(|top| near.iter().chain(&INSTALLED).flat_map(|pattern| expand(top, pattern)));
    folders.filter_map(|folder| file_of(&folder, "openvino_c")).collect()
}

/// A library under any of its names: only packages for developers have the one without a version.
fn file_of(folder: &Path, library: &str) -> Option<PathBuf> {
    let files = expand(folder, &format!("{DLL_PREFIX}{library}.*"));
    files.into_iter().find(|file| file.file_name().is_some_and(|name| name.to_string_lossy().contains(DLL_SUFFIX)))
}

/// What exists and matches, the highest version first.
fn expand(root: &Path, pattern: &str) -> Vec<PathBuf> {
    let mut paths = vec![root.to_owned()];
    for part in pattern.split('/').filter(|part| !part.is_empty()) {
        let step = |folder: &PathBuf| match part.strip_suffix('*') {
            None => vec![folder.join(part)],
            Some(start) => {
                let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
                let entries = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(start));
                let mut found: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
                found.sort_by_cached_key(|path| std::cmp::Reverse(numbers(path)));
                found
            }
        };
        paths = paths.iter().flat_map(step).filter(|path| path.exists()).collect();
    }
    paths
}

fn numbers(path: &Path) -> Vec<u64> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    fn touch(top: &Path, file: &str) -> PathBuf {
        let path = top.join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, "").unwrap();
        path
    }

    fn first(name: &str, value: &Path) -> Result<PathBuf> {
        libraries(&|asked| (asked == name).then(|| value.into())).map(|files| files[0].clone())
    }

    #[test]
    fn each_kind_of_installation_is_found() {
        for (variable, value, file) in [
            ("VIRTUAL_ENV", "", "lib/python3.12/site-packages/openvino/libs/libopenvino_c.so.2651"),
            ("HOME", "", ".local/lib/python3.9/site-packages/openvino/libs/libopenvino_c.so.2651"),
            ("PATH", "bin", "lib/python3.12/dist-packages/openvino/libs/libopenvino_c.so.2651"),
            ("PYTHONPATH", "", "openvino/libs/libopenvino_c.so.2651"),
            ("CONDA_PREFIX", "", "lib/libopenvino_c.so"),
            ("PATH", "bin", "lib64/libopenvino_c.so.2025.1.0"),
            ("INTEL_OPENVINO_DIR", "", "runtime/lib/intel64/libopenvino_c.so.2651"),
            (VARIABLE, "", "runtime/lib/intel64/libopenvino_c.so.2651"),
            (VARIABLE, "renamed.so", "renamed.so"),
        ] {
            let top = tempfile::tempdir().unwrap();
            let file = touch(top.path(), file);
            assert_eq!(first(variable, &top.path().join(value)).unwrap(), file);
        }
    }

    #[test]
    fn the_newest_archive_comes_first_with_its_own_dependencies() {
        let home = tempfile::tempdir().unwrap();
        touch(home.path(), "intel/openvino_2026.9/runtime/lib/intel64/libopenvino_c.so");
        let runtime = home.path().join("intel/openvino_2026.10/runtime");
        let files = ["lib/intel64/libopenvino_c.so", "3rdparty/tbb/lib/libtbb.so.12", "lib/intel64/libopenvino.so"];
        let [library, needed @ ..] = files.map(|file| touch(&runtime, file));
        assert_eq!(first("HOME", home.path()).unwrap(), library);
        assert_eq!(dependencies(&library), needed);
    }

    #[test]
    fn neither_a_relative_entry_nor_the_folder_above_a_bin_is_searched() {
        let top = tempfile::tempdir().unwrap();
        let file = touch(top.path(), "libopenvino_c.so");
        let up = "../".repeat(std::env::current_dir().unwrap().components().count());
        let relative = Path::new(&up).join(top.path().strip_prefix("/").unwrap());
        assert!(relative.join("libopenvino_c.so").exists());
        assert_eq!(first("LD_LIBRARY_PATH", top.path()).unwrap(), file);
        assert!(!first("LD_LIBRARY_PATH", &relative).is_ok_and(|found| found.starts_with(&relative)));
        assert!(!first("PATH", &top.path().join("bin")).is_ok_and(|found| found == file));
    }

    #[test]
    fn a_wrong_variable_is_named() {
        let empty = tempfile::tempdir().unwrap();
        assert!(first(VARIABLE, empty.path()).unwrap_err().to_string().starts_with("BRISQ_OPENVINO is /"));
    }
}
