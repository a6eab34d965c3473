//! Where drivers' libraries are sought.

/// Bindings open libraries by their bare names, some of which no system has, such as `cuda.dll`. Windows would then try
/// the current folder, which may be full of downloads. So that is taken out of the process's search.
#[cfg(windows)]
#[allow(unsafe_code)]
pub(crate) fn leave_out_current_folder() {
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GetDllDirectoryW(room: u32, folder: *mut u16) -> u32;
        fn SetDllDirectoryW(folder: *const u16) -> i32;
    }
    // SAFETY: with no room, the first only gives a length, which counts the NUL. The second copies an empty string.
    unsafe {
        // A folder that the app has set takes the current one's place already.
        if GetDllDirectoryW(0, std::ptr::null_mut()) <= 1 {
            SetDllDirectoryW([0].as_ptr());
        }
    }
}

/// No other system looks there.
#[cfg(not(windows))]
pub(crate) fn leave_out_current_folder() {}
