//! Locking weights in memory, so that the system never pages them out. A lock lasts until its memory is unmapped.
#![allow(unsafe_code)]

use std::io;

#[cfg(unix)]
pub(crate) fn lock(bytes: &[u8]) -> io::Result<()> {
    // SAFETY: the range is valid, and the call changes no memory's content.
    if unsafe { libc::mlock(bytes.as_ptr().cast(), bytes.len()) } == 0 {
        return Ok(());
    }
    let error = io::Error::last_os_error();
    Err(io::Error::new(error.kind(), format!("{error}; raise the limit on locked memory (ulimit -l)")))
}

#[cfg(windows)]
pub(crate) fn lock(bytes: &[u8]) -> io::Result<()> {
    use windows_sys::Win32::System::Memory::VirtualLock;
    use windows_sys::Win32::System::Threading::{
        GetCurrentProcess, GetProcessWorkingSetSize, SetProcessWorkingSetSize,
    };

    // A process can lock no more than its smallest working set, and a range may begin and end within a page.
    let growth = bytes.len() + 2 * 4096;
    let mut least = 0;
    let mut most = 0;
    // SAFETY: the pointers and the range are valid, and the calls change no other memory's content.
    let is_locked = unsafe {
        GetProcessWorkingSetSize(GetCurrentProcess(), &mut least, &mut most) != 0
            && SetProcessWorkingSetSize(GetCurrentProcess(), least + growth, most + growth) != 0
            && VirtualLock(bytes.as_ptr().cast(), bytes.len()) != 0
    };
    if is_locked { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[cfg(not(any(unix, windows)))]
pub(crate) fn lock(_: &[u8]) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
