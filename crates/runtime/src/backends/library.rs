//! The file that this code was loaded from: a shared library, a Python module, or the executable itself.

use std::path::PathBuf;

fn own_address() -> *const u8 {
    own_address as *const u8
}

/// The kernel's list has whole paths. The dynamic linker's may be relative to a folder that the program has left.
#[cfg(any(target_os = "linux", target_os = "android"))]
pub(super) fn own_file() -> Option<PathBuf> {
    use std::os::unix::ffi::OsStrExt;

    let maps = std::fs::read("/proc/self/maps").ok()?;
    let line = maps.split(|&byte| byte == b'\n').find(|line| {
        let mut bounds = line.split(|byte| b"- ".contains(byte));
        let mut bound = || usize::from_str_radix(str::from_utf8(bounds.next()?).ok()?, 16).ok();
        bound().zip(bound()).is_some_and(|(start, end)| (start..end).contains(&own_address().addr()))
    })?;
    let path = &line[line.iter().position(|&byte| byte == b'/')?..];
    Some(std::ffi::OsStr::from_bytes(path).into())
}

#[cfg(all(unix, not(any(target_os = "linux", target_os = "android"))))]
#[allow(unsafe_code)]
pub(super) fn own_file() -> Option<PathBuf> {
    use std::ffi::{CStr, OsStr, c_char, c_int};
    use std::os::unix::ffi::OsStrExt;

    unsafe extern "C" {
        /// `Dl_info` is four pointers, of which the first is the file's name.
        fn dladdr(address: *const u8, info: &mut [*const c_char; 4]) -> c_int;
    }
    let mut info = [std::ptr::null(); 4];
    // SAFETY: on success the name is a C string that lasts as long as this code is loaded.
    let name =
        unsafe { (dladdr(own_address(), &mut info) != 0 && !info[0].is_null()).then(|| CStr::from_ptr(info[0])) };
    // A relative path would depend on the current folder.
    Some(PathBuf::from(OsStr::from_bytes(name?.to_bytes()))).filter(|path| path.is_absolute())
}

#[cfg(windows)]
#[allow(unsafe_code)]
pub(super) fn own_file() -> Option<PathBuf> {
    use std::os::windows::ffi::OsStringExt;

    const FROM_ADDRESS_UNCOUNTED: u32 = 4 | 2;
    const LONGEST_PATH: u32 = 1 << 15;
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GetModuleHandleExW(flags: u32, address: *const u8, module: &mut usize) -> i32;
        fn GetModuleFileNameW(module: usize, name: *mut u16, capacity: u32) -> u32;
    }
    let mut module = 0;
    let mut name = vec![0; LONGEST_PATH as usize];
    // SAFETY: the module holds this code, so it stays loaded, and the name has the room that is stated.
    let length = unsafe {
        let is_found = GetModuleHandleExW(FROM_ADDRESS_UNCOUNTED, own_address(), &mut module) != 0;
        is_found.then(|| GetModuleFileNameW(module, name.as_mut_ptr(), LONGEST_PATH))?
    };
    (1..LONGEST_PATH).contains(&length).then(|| std::ffi::OsString::from_wide(&name[..length as usize]).into())
}

#[cfg(not(any(unix, windows)))]
pub(super) fn own_file() -> Option<PathBuf> {
    None
}

#[test]
fn code_that_is_linked_in_comes_from_the_executable() {
    let [found, executable] = [own_file(), std::env::current_exe().ok()].map(Option::unwrap);
    assert_eq!(found.canonicalize().unwrap(), executable.canonicalize().unwrap());
}
