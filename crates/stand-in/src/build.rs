//! Building the driver, under each of the names that backends look for.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::Command;

macro_rules! files {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("../driver/", $name)))),*] };
}

const KERNEL_HEADERS: [(&str, &str); 3] = files!["interface.h" "before_kernel.h" "after_kernel.h"];
const DRIVER: [(&str, &str); 9] =
    files!["driver.cpp" "blocks.h" "compiler.h" "fragments.h" "objects.h" "streams.h" "common_api.h" "cuda.h" "hip.h"];

/// The library itself. The others are empty, and depend on it. Their names are those that a driver alone installs.
pub(crate) const CORE: &str = "libstand_in.so";
pub(crate) const ALIASES: [&str; 4] = ["libcuda.so.1", "libnvrtc.so.13", "libamdhip64.so.7", "libhiprtc.so.7"];

/// The first g++ with `_Float16`.
const OLDEST_GCC: u32 = 12;

/// Why the driver can't be built here.
pub(crate) fn obstacle() -> Option<String> {
    if !cfg!(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu")) {
        return Some("the stand-in driver needs Linux on x86-64".into());
    }
    let version = Command::new("g++").arg("-dumpversion").output().ok();
    let major =
        version.and_then(|output| String::from_utf8_lossy(&output.stdout).trim().split('.').next()?.parse().ok());
    major.is_none_or(|major: u32| major < OLDEST_GCC).then(|| format!("the stand-in driver needs g++ {OLDEST_GCC}"))
}

/// Fills `folder`, unless it is up to date.
pub(crate) fn build(folder: &Path) -> std::io::Result<()> {
    fs::create_dir_all(folder.join("kernels"))?;
    let lock = File::create(folder.join("lock"))?;
    lock.lock()?;
    let (stamp, recipe) = (folder.join("stamp"), hash((KERNEL_HEADERS, DRIVER, ALIASES, folder)));
    if fs::read_to_string(&stamp).is_ok_and(|built| built == recipe) {
        return Ok(());
    }
    KERNEL_HEADERS.iter().chain(&DRIVER).try_for_each(|(name, text)| fs::write(folder.join(name), text))?;
    let library = |name: &str, arguments: &[&str]| {
        let mut gcc = Command::new("g++");
        gcc.current_dir(folder).args(["-shared", "-o", name, &format!("-Wl,-soname,{name}")]).args(arguments);
        gcc.status().map(|status| assert!(status.success(), "g++ can't build {name}"))
    };
    let (place, headers) = (format!("-DFOLDER={folder:?}"), format!("-DHEADERS_HASH={:?}", hash(KERNEL_HEADERS)));
    let options = ["-std=c++17", "-O2", "-march=native", "-fno-strict-aliasing", "-fPIC", "-fvisibility=hidden"];
    library(CORE, &[&options[..], &[&place, &headers, "driver.cpp"]].concat())?;
    ALIASES.iter().try_for_each(|alias| library(alias, &["-nostdlib", "-Wl,--no-as-needed,-rpath,$ORIGIN", CORE]))?;
    fs::write(stamp, recipe)
}

fn hash(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}
