//! Where the kernel library lies.
#![allow(unsafe_code)]

use std::path::PathBuf;

use tensor_ir::{Error, Result};

/// It has no library's extension, or brisq would take it for a plugin.
const FILE: &str = "brisq_sycl.kernels";

/// The file beside this code. It is never a relative path, which the system would search for.
pub(crate) fn kernel_library() -> Result<PathBuf> {
    // Code that is linked in goes by the name that the program was started with, which may be relative.
    let own = own_file().filter(|file| file.is_absolute()).or_else(|| std::env::current_exe().ok());
    let own = own.ok_or_else(|| Error::unsupported(format!("the folder of the plugin and of {FILE} is unknown")))?;
    // If the plugin was loaded through a link, the library may lie beside either end of it.
    let places = [own.canonicalize().ok(), Some(own.clone())].into_iter().flatten();
    places.map(|plugin| plugin.with_file_name(FILE)).find(|file| file.is_file()).ok_or_else(|| {
        let advice = "copy it from beside the plugin that `cargo xtask plugin sycl --release` builds";
        Error::unsupported(format!("the kernel library {} is missing; {advice}", own.with_file_name(FILE).display()))
    })
}

#[cfg(unix)]
fn own_file() -> Option<PathBuf> {
    use std::ffi::{CStr, OsStr};
    use std::os::unix::ffi::OsStrExt;
    // SAFETY: the structure is only pointers, and the name lives as long as this code is loaded.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let is_known = libc::dladdr(own_file as *const _, &mut info) != 0 && !info.dli_fname.is_null();
        is_known.then(|| OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into())
    }
}

#[cfg(windows)]
fn own_file() -> Option<PathBuf> {
    use std::ffi::{OsString, c_void};
    use std::os::windows::ffi::OsStringExt;
    const FROM_ADDRESS_WITHOUT_COUNTING: u32 = 4 | 2;
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GetModuleHandleExW(flags: u32, address: *const c_void, module: &mut *mut c_void) -> i32;
        fn GetModuleFileNameW(module: *mut c_void, name: *mut u16, room: u32) -> u32;
    }
    let (mut module, mut name) = (std::ptr::null_mut(), vec![0; 1 << 15]);
    // SAFETY: the address is in a loaded module, and the name has the room that is given.
    let len = unsafe {
        let is_known = GetModuleHandleExW(FROM_ADDRESS_WITHOUT_COUNTING, own_file as *const _, &mut module) != 0;
        is_known.then(|| GetModuleFileNameW(module, name.as_mut_ptr(), name.len() as u32))?
    };
    Some(OsString::from_wide(&name[..len as usize]).into())
}
