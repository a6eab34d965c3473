//! The part of HIP that is used. It is the same in ROCm 6 and 7.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use brisq_simt::{Handle, Library};
use tensor_ir::{Error, ErrorKind, Result};

use crate::hiprtc;

const MAJORS: [i32; 2] = [7, 6];
const OUT_OF_MEMORY: c_int = 2;
pub(crate) const STREAM_NON_BLOCKING: c_uint = 1;

/// `hipDeviceProp_tR0600`.
#[repr(C)]
pub(crate) struct Properties {
    pub(crate) name: [u8; 256],
    _identity: [u8; 32],
    pub(crate) memory: usize,
    _limits: [u8; 92],
    pub(crate) processors: c_int,
    _timeout: c_int,
    pub(crate) is_integrated: c_int,
    _features: [u8; 760],
    /// Such as `gfx90a:sramecc+:xnack-`.
    pub(crate) target: [u8; 256],
    _rest: [u8; 56],
}

const _: () = assert!(size_of::<usize>() != 8 || size_of::<Properties>() == 1472);

/// `hipKernelNodeParams`.
#[repr(C)]
pub(crate) struct KernelNode {
    pub(crate) block: [c_uint; 3],
    pub(crate) extra: *mut *mut c_void,
    pub(crate) function: Handle,
    pub(crate) grid: [c_uint; 3],
    pub(crate) arguments: *mut *mut c_void,
    pub(crate) shared_bytes: c_uint,
}

/// Declares [`Hip`], with a method for each function that turns its status into an error.
macro_rules! functions {
    ($($name:ident($($argument:ident: $ty:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub(crate) struct Hip {
            error_string: unsafe extern "C" fn(c_int) -> *const c_char,
            $($name: unsafe extern "C" fn($($ty),*) -> c_int,)*
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Hip {
            fn bind(library: &Library) -> Result<Self> {
                // SAFETY: these are the functions' types.
                unsafe {
                    Ok(Self {
                        error_string: library.function("hipGetErrorString")?,
                        $($name: library.function(stringify!($name))?,)*
                    })
                }
            }

            $(pub(crate) unsafe fn $name(&self, $($argument: $ty),*) -> Result<()> {
                // SAFETY: the caller keeps to HIP's rules for this function.
                self.check(unsafe { (self.$name)($($argument),*) }, stringify!($name))
            })*
        }
    };
}

functions! {
    hipRuntimeGetVersion(version: &mut c_int);
    hipGetDeviceCount(count: &mut c_int);
    hipGetDevicePropertiesR0600(properties: &mut Properties, device: c_int);
    hipGetDevice(device: &mut c_int);
    hipSetDevice(device: c_int);
    hipMemGetInfo(free: &mut usize, total: &mut usize);
    hipMalloc(address: &mut Handle, bytes: usize);
    hipFree(address: Handle);
    hipHostMalloc(address: &mut Handle, bytes: usize, flags: c_uint);
    hipHostFree(address: Handle);
    hipStreamCreateWithFlags(stream: &mut Handle, flags: c_uint);
    hipStreamDestroy(stream: Handle);
    hipStreamSynchronize(stream: Handle);
    hipMemsetD8Async(device: Handle, value: u8, bytes: usize, stream: Handle);
    hipMemcpyHtoDAsync(device: Handle, host: Handle, bytes: usize, stream: Handle);
    hipMemcpyDtoHAsync(host: Handle, device: Handle, bytes: usize, stream: Handle);
    hipModuleLoadData(module: &mut Handle, code: Handle);
    hipModuleUnload(module: Handle);
    hipModuleGetFunction(function: &mut Handle, module: Handle, name: *const c_char);
    hipModuleLaunchKernel(
        function: Handle, x: c_uint, y: c_uint, z: c_uint, block_x: c_uint, block_y: c_uint, block_z: c_uint,
        shared_bytes: c_uint, stream: Handle, arguments: *mut *mut c_void, extra: *mut *mut c_void
    );
    hipGraphCreate(graph: &mut Handle, flags: c_uint);
    hipGraphDestroy(graph: Handle);
    hipGraphAddKernelNode(node: &mut Handle, graph: Handle, after: Option<&Handle>, count: usize, kernel: &KernelNode);
    hipGraphInstantiateWithFlags(executable: &mut Handle, graph: Handle, flags: u64);
    hipGraphExecDestroy(executable: Handle);
    hipGraphLaunch(executable: Handle, stream: Handle);
}

impl Hip {
    /// The library, which is loaded on first use.
    pub(crate) fn get() -> Result<&'static Self> {
        static HIP: OnceLock<Result<Hip>> = OnceLock::new();
        let load = || {
            let name =
                |major| if cfg!(windows) { format!("amdhip64_{major}.dll") } else { format!("libamdhip64.so.{major}") };
            // Windows has HIP from the graphics driver, in several versions, and hiprtc only from the SDK.
            let mut majors = MAJORS;
            if cfg!(windows) {
                majors.rotate_left(MAJORS.iter().position(|&major| hiprtc::find(major).is_ok()).unwrap_or(0));
            }
            Self::bind(&find(&majors.map(name))?)
        };
        HIP.get_or_init(load).as_ref().map_err(Error::clone)
    }

    fn check(&self, status: c_int, function: &str) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it gives a static string for any number.
        let meaning = unsafe { CStr::from_ptr((self.error_string)(status)) }.to_string_lossy();
        let kind = if status == OUT_OF_MEMORY { ErrorKind::OutOfMemory } else { ErrorKind::Failed };
        Err(Error::new(kind, format!("{function} failed: {meaning} (HIP error {status})")))
    }
}

/// One of ROCm's libraries.
pub(crate) fn find(names: &[String]) -> Result<Library> {
    Library::find(names, &["ROCM_PATH", "HIP_PATH"], &["/opt/rocm"])
        .map_err(|error| Error::unsupported(format!("{error}; install ROCm 6 or 7, or set ROCM_PATH to its folder")))
}
