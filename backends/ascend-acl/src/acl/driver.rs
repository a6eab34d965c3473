//! The NPU's driver: where its libraries are, and what may be wrong with it.

use std::fs::{self, File};
use std::io::ErrorKind::{NotFound, PermissionDenied};
use std::path::{Path, PathBuf};

use tensor_ir::Error;

use super::toolkit::setting;

/// Where root installs the driver and the toolkit.
pub(super) const ROOT: &str = "/usr/local/Ascend";

pub(super) fn library_folders() -> [PathBuf; 3] {
    let root = setting(Path::new("/etc/ascend_install.info"), "Driver_Install_Path_Param").unwrap_or(ROOT.into());
    ["lib64", "lib64/common", "lib64/driver"].map(|part| Path::new(&root).join("driver").join(part))
}

/// Adds the driver's fault, if it has one, to CANN's failure to start. CANN itself gives little but a number.
pub(super) fn explain(error: Error) -> Error {
    match fault(Path::new("/dev"), &library_folders()) {
        Some(fault) => Error::unsupported(format!("{error}. Also, {fault}")),
        None => error,
    }
}

fn fault(dev: &Path, library_folders: &[PathBuf]) -> Option<String> {
    let is_npu = |name: &String| name.strip_prefix("davinci").is_some_and(|number| number.parse::<u32>().is_ok());
    let entries = fs::read_dir(dev).into_iter().flatten().flatten();
    let mut npus: Vec<String> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).filter(is_npu).collect();
    npus.sort();
    if npus.is_empty() {
        let has_driver = library_folders.iter().any(|folder| folder.join("libascend_hal.so").is_file());
        let advice = if has_driver { "see `npu-smi info`" } else { "install the Ascend driver and firmware" };
        let pattern = dev.join("davinciN");
        return Some(format!(
            "there is no NPU's device file, {}: {advice}, or pass it to this container",
            pattern.display()
        ));
    }
    ["davinci_manager", "devmm_svm", "hisi_hdc"].into_iter().chain(npus.iter().map(String::as_str)).find_map(|name| {
        let path = dev.join(name);
        let (kind, path) = (File::options().read(true).write(true).open(&path).err()?.kind(), path.display());
        match kind {
            PermissionDenied => Some(format!(
                "this user has no permission to open {path}: join the group that owns it, usually HwHiAiUser"
            )),
            NotFound => Some(format!("the driver's {path} is missing: reinstall it, or pass that to this container")),
            _ => None,
        }
    })
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn each_missing_part_is_named() {
        let folder = tempfile::tempdir().unwrap();
        let create = |name: &str| File::create(folder.path().join(name)).unwrap();
        let fault = || fault(folder.path(), &[folder.path().into()]);
        assert!(fault().unwrap().contains("install the Ascend driver"));
        create("libascend_hal.so");
        create("davinci_manager");
        assert!(fault().unwrap().contains("davinciN: see `npu-smi info`"));
        let npu = create("davinci3");
        assert!(fault().unwrap().contains("devmm_svm is missing"));
        create("devmm_svm");
        create("hisi_hdc");
        assert_eq!(fault(), None);

        npu.set_permissions(fs::Permissions::from_mode(0o000)).unwrap();
        match File::open(folder.path().join("davinci3")) {
            // Permissions don't bind root.
            Ok(_) => assert_eq!(fault(), None),
            Err(_) => assert!(fault().unwrap().contains("no permission to open")),
        }
    }
}
