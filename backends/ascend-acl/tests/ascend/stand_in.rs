//! Building the stand-in as a toolkit's folder, and running a test in a process that has loaded it.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int, c_long};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::OnceLock;
use std::{env, thread};

use tensor_ir::Device;

pub(crate) const CHIP_910B: &str = "Ascend910B3";
pub(crate) const CHIP_310P: &str = "Ascend310P3";
pub(crate) const KERNELS: &str = "opp/built-in/op_impl/ai_core/tbe/kernel";
const CHIP: &str = "ASCEND_STAND_IN_CHIP";
/// In a test's own process, which of its parts to run.
const PART: &str = "BRISQ_TEST_ASCEND_PART";

/// The toolkit's folder.
pub(crate) fn home() -> &'static Path {
    static HOME: OnceLock<PathBuf> = OnceLock::new();
    HOME.get_or_init(|| {
        let home = Path::new(env!("CARGO_TARGET_TMPDIR")).join("ascend");
        build(&home).expect("the stand-in for CANN needs g++");
        home
    })
}

fn build(home: &Path) -> std::io::Result<()> {
    let (sources, libraries) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stand_in"), home.join("lib64"));
    for folder in ["ascend910b", "ascend310p"].map(|chip| home.join(KERNELS).join(chip)) {
        fs::create_dir_all(folder)?;
    }
    fs::create_dir_all(&libraries)?;
    let lock = File::create(home.join("lock"))?;
    lock.lock()?;
    let mut texts = fs::read_dir(&sources)?.map(|entry| fs::read(entry?.path())).collect::<Result<Vec<_>, _>>()?;
    texts.sort();
    let mut hasher = DefaultHasher::new();
    texts.hash(&mut hasher);
    let (stamp, recipe) = (home.join("stamp"), hasher.finish().to_string());
    if fs::read_to_string(&stamp).is_ok_and(|built| built == recipe) {
        return Ok(());
    }
    // Like the real ones, no library says where its dependencies are.
    let library = |name: &str, source: &str, arguments: &[&str]| {
        let mut gcc = Command::new("g++");
        gcc.current_dir(&libraries).args([
            "-shared",
            "-fPIC",
            "-o",
            name,
            &format!("-Wl,-soname,{name},--no-as-needed"),
        ]);
        let status = gcc.arg(sources.join(source)).args(arguments).status();
        status.map(|status| assert!(status.success(), "g++ can't build {name}"))
    };
    library("libascend_hal.so", "driver.cpp", &[])?;
    library("libascendcl.so", "cann.cpp", &["-std=c++17", "-O1", "-fvisibility=hidden", "libascend_hal.so"])?;
    ["libnnopbase.so", "libopapi.so"].iter().try_for_each(|name| library(name, "driver.cpp", &["libascendcl.so"]))?;
    fs::write(stamp, recipe)
}

/// Runs `body` in a process of its own, as CANN is loaded once and for one chip. `part` tells a test's bodies apart.
/// Gives that process's output, but nothing within it.
pub(crate) fn spawn(part: &str, prepare: impl FnOnce(&mut Command), body: impl FnOnce()) -> Option<Output> {
    if let Some(wanted) = env::var_os(PART) {
        (wanted == part).then(body);
        return None;
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([thread::current().name().unwrap(), "--exact", "--include-ignored", "--nocapture"]);
    command.env(PART, part).env("ASCEND_HOME_PATH", home()).env("BRISQ_KERNEL_CACHE", "").env(CHIP, CHIP_910B);
    command.env_remove("ASCEND_OPP_PATH").env_remove("ASCEND_TOOLKIT_HOME");
    prepare(&mut command);
    Some(command.output().unwrap())
}

/// Likewise, and `body` must pass.
pub(crate) fn apart(part: &str, prepare: impl FnOnce(&mut Command), body: impl FnOnce()) {
    let Some(Output { status, stdout, stderr }) = spawn(part, prepare, body) else { return };
    let text = String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned();
    assert!(status.success() && text.contains("1 passed"), "{part}: {status}\n{text}");
    println!("{part}: {text}");
}

pub(crate) fn on_chip(chip: &str, body: impl FnOnce()) {
    apart(chip, |command| _ = command.env(CHIP, chip), body);
}

pub(crate) fn on_both_chips(body: impl Fn(&str)) {
    [CHIP_910B, CHIP_310P].into_iter().for_each(|chip| on_chip(chip, || body(chip)));
}

pub(crate) fn open(options: &[(&str, &str)]) -> Device {
    brisq_ascend::plugin().open(0, &[&[("self-check", "false")], options].concat()).unwrap()
}

/// One of the stand-in's functions, once the backend has loaded it.
///
/// # Safety
/// `F` is the type of a pointer to it.
pub(crate) unsafe fn function<F: Copy>(name: &str) -> F {
    // SAFETY: the caller knows the type, and the library stays loaded.
    unsafe { *libloading::os::unix::Library::this().get(name).unwrap() }
}

/// How often CANN's function has been called. `operators` counts every launch.
pub(crate) fn calls(name: &str) -> usize {
    let name = CString::new(name).unwrap();
    // SAFETY: that is its type.
    unsafe { function::<unsafe extern "C" fn(*const c_char) -> c_long>("standInCalls")(name.as_ptr()) as usize }
}

/// Makes one call fail, after some that succeed.
pub(crate) fn fail(name: &str, successes: usize, status: c_int) {
    let name = CString::new(name).unwrap();
    // SAFETY: that is its type.
    unsafe {
        function::<unsafe extern "C" fn(*const c_char, c_long, c_int)>("standInFail")(
            name.as_ptr(),
            successes as _,
            status,
        );
    }
}

pub(crate) fn device_bytes() -> usize {
    // SAFETY: that is its type.
    unsafe { function::<unsafe extern "C" fn() -> usize>("standInBytes")() }
}
