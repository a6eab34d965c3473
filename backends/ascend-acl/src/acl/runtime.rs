//! Declarations: the part of `acl/acl.h`, `acl/acl_rt.h` and `aclnn/acl_meta.h` that is used.
#![allow(non_snake_case)]

use std::ffi::{CStr, c_char, c_int, c_void};

use tensor_ir::{Error, ErrorKind, Result};

use super::Handle;
use super::library::Libraries;

const ACL_ERROR_REPEAT_INITIALIZE: c_int = 100_002;
const ACL_ERROR_BAD_ALLOC: c_int = 200_000;
const ACL_ERROR_RT_MEMORY_ALLOCATION: c_int = 207_001;

pub(super) const ACL_FORMAT_ND: c_int = 2;
pub(super) const ACL_FORMAT_FRACTAL_NZ: c_int = 29;
pub(super) const ACL_HBM_MEM: c_int = 1;
pub(super) const ACL_MEM_MALLOC_HUGE_FIRST: c_int = 0;
pub(super) const ACL_MEMCPY_HOST_TO_DEVICE: c_int = 1;
pub(super) const ACL_MEMCPY_DEVICE_TO_HOST: c_int = 2;
pub(super) const ACL_MODEL_RI_CAPTURE_MODE_THREAD_LOCAL: c_int = 1;

/// Declares [`Runtime`]. A function with a status gets a method that turns it into an error. An optional one may be
/// missing, and then its method fails.
macro_rules! functions {
    (
        plain { $($plain:ident($($_name:ident: $plain_ty:ty),*) -> $result:ty;)* }
        with_status { $($(#[$optional:ident])? $name:ident($($argument:ident: $ty:ty),*);)* }
    ) => {
        pub(super) struct Runtime {
            $(pub(super) $plain: unsafe extern "C" fn($($plain_ty),*) -> $result,)*
            $($name: Result<unsafe extern "C" fn($($ty),*) -> c_int>,)*
        }

        impl Runtime {
            pub(super) fn bind(libraries: &Libraries) -> Result<Self> {
                // SAFETY: these are the functions' types.
                let runtime = unsafe {
                    Self {
                        $($plain: libraries.function(stringify!($plain))?,)*
                        $($name: libraries.function(stringify!($name)),)*
                    }
                };
                $(if stringify!($($optional)?).is_empty() {
                    runtime.$name.clone()?;
                })*
                Ok(runtime)
            }

            $(pub(super) unsafe fn $name(&self, $($argument: $ty),*) -> Result<()> {
                let function = self.$name.clone()?;
                // SAFETY: the caller keeps to CANN's rules for this function.
                self.check(unsafe { function($($argument),*) }, stringify!($name))
            })*
        }
    };
}

functions! {
    plain {
        aclGetRecentErrMsg() -> *const c_char;
        aclrtGetSocName() -> *const c_char;
        aclCreateTensor(
            dims: *const i64, rank: u64, element: c_int, strides: *const i64, offset: i64, format: c_int,
            storage_dims: *const i64, storage_rank: u64, data: Handle
        ) -> Handle;
        aclCreateScalar(value: *mut c_void, element: c_int) -> Handle;
        aclCreateIntArray(values: *const i64, count: u64) -> Handle;
        aclCreateTensorList(tensors: *const Handle, count: u64) -> Handle;
    }
    with_status {
        aclInit(configuration: *const c_char);
        aclrtGetDeviceCount(count: &mut u32);
        aclrtCreateContext(context: &mut Handle, device: i32);
        aclrtSetCurrentContext(context: Handle);
        aclrtDestroyContext(context: Handle);
        aclrtCreateStream(stream: &mut Handle);
        aclrtSynchronizeStream(stream: Handle);
        aclrtDestroyStream(stream: Handle);
        aclrtGetMemInfo(kind: c_int, free: &mut usize, total: &mut usize);
        aclrtMalloc(address: &mut Handle, bytes: usize, policy: c_int);
        aclrtFree(address: Handle);
        aclrtMallocHost(address: &mut Handle, bytes: usize);
        aclrtFreeHost(address: Handle);
        aclrtMemset(address: Handle, room: usize, value: i32, bytes: usize);
        aclrtMemcpy(to: Handle, room: usize, from: *const c_void, bytes: usize, kind: c_int);
        aclrtMemcpyAsync(to: Handle, room: usize, from: *const c_void, bytes: usize, kind: c_int, stream: Handle);
        #[optional] aclmdlRICaptureBegin(stream: Handle, mode: c_int);
        #[optional] aclmdlRICaptureEnd(stream: Handle, model: &mut Handle);
        #[optional] aclmdlRIExecuteAsync(model: Handle, stream: Handle);
        #[optional] aclmdlRIDestroy(model: Handle);
        aclDestroyTensor(tensor: Handle);
        aclDestroyScalar(scalar: Handle);
        aclDestroyIntArray(array: Handle);
        aclDestroyTensorList(list: Handle);
        #[optional] aclSetAclOpExecutorRepeatable(executor: Handle);
        #[optional] aclDestroyAclOpExecutor(executor: Handle);
    }
}

impl Runtime {
    pub(super) fn check(&self, status: c_int, function: &str) -> Result<()> {
        let kind = match status {
            0 | ACL_ERROR_REPEAT_INITIALIZE => return Ok(()),
            ACL_ERROR_BAD_ALLOC | ACL_ERROR_RT_MEMORY_ALLOCATION => ErrorKind::OutOfMemory,
            _ => ErrorKind::Failed,
        };
        // SAFETY: it gives null, or a string that lasts until this thread's next call.
        let text = unsafe {
            let text = (self.aclGetRecentErrMsg)();
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy())
        };
        let words = Vec::from_iter(text.iter().flat_map(|text| text.split_whitespace())).join(" ");
        let colon = if words.is_empty() { "" } else { ": " };
        Err(Error::new(kind, format!("{function} failed with CANN's error {status}{colon}{words}")))
    }
}
