//! Loading the driver, and its errors.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUresult};
use tensor_ir::{Error, ErrorKind, Result};

const OLDEST_MAJOR: i32 = 12;

/// Calls one of the driver's functions. cudarc panics without the library, so [`version`] must have succeeded.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::api::check(cudarc::driver::sys::$name($($argument),*), stringify!($name))
    };
}
pub(crate) use call;

/// The CUDA version that the driver serves, once it is loaded and started.
pub(crate) fn version() -> Result<(i32, i32)> {
    static STARTED: OnceLock<Result<(i32, i32)>> = OnceLock::new();
    STARTED.get_or_init(|| start().map_err(|error| Error::unsupported(error.to_string()))).clone()
}

fn start() -> Result<(i32, i32)> {
    // SAFETY: it is a library that the user installed.
    if !unsafe { sys::is_culib_present() } {
        let library = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
        return Err(Error::unsupported(format!("there is no {library}; it comes with NVIDIA's driver")));
    }
    let mut number = 0;
    // SAFETY: the library is there, and every version has this function.
    unsafe { call!(cuDriverGetVersion(&mut number)) }?;
    let (major, minor) = (number / 1000, number % 1000 / 10);
    if major < OLDEST_MAJOR {
        let advice = format!("update it to one for CUDA {OLDEST_MAJOR} or later");
        return Err(Error::unsupported(format!("NVIDIA's driver is for CUDA {major}.{minor}; {advice}")));
    }
    // SAFETY: as above.
    unsafe { call!(cuInit(0)) }?;
    Ok((major, minor))
}

pub(crate) fn check(status: CUresult, function: &str) -> Result<()> {
    let kind = match status {
        CUresult::CUDA_SUCCESS => return Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => ErrorKind::OutOfMemory,
        _ => ErrorKind::Failed,
    };
    let mut text = std::ptr::null();
    // SAFETY: the driver gave this status, and it gives a static string for it or none.
    let meaning = unsafe {
        let _ = sys::cuGetErrorString(status, &mut text);
        if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
    };
    Err(Error::new(kind, format!("{function} failed: {} (CUDA error {})", meaning.to_string_lossy(), status as u32)))
}
