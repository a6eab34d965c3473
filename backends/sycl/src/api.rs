//! The kernel library's C functions, which `library/exports.cpp` defines.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

use brisq_simt::{Call, Handle, Library};
use tensor_ir::{Error, ErrorKind, Result};

use crate::location;
use crate::source::Contents;

const OUT_OF_MEMORY: c_int = 2;

/// What a device says of itself.
#[derive(Clone, Debug)]
#[repr(C)]
pub(crate) struct Description {
    pub(crate) name: [u8; 256],
    pub(crate) driver: [u8; 64],
    pub(crate) memory: u64,
    /// Zero if it isn't known.
    pub(crate) free_memory: u64,
    pub(crate) largest_buffer: u64,
    pub(crate) local_memory: u64,
    pub(crate) vendor: u32,
    pub(crate) compute_units: u32,
    pub(crate) workgroup: u32,
    /// The sum of its sizes of subgroup, which are powers of two.
    pub(crate) subgroups: u32,
    pub(crate) is_gpu: bool,
    pub(crate) is_integrated: bool,
    pub(crate) is_level_zero: bool,
    pub(crate) has_f16: bool,
    pub(crate) has_usm: bool,
    pub(crate) has_graphs: bool,
}

impl Description {
    // SAFETY: it is only numbers and flags.
    pub(crate) const EMPTY: Self = unsafe { std::mem::zeroed() };
}

#[repr(C)]
pub(crate) struct Launch {
    module: Handle,
    grid: [u32; 3],
    threads: u32,
    arguments: *mut *mut c_void,
}

impl From<Call> for Launch {
    fn from(Call { function, grid, threads, arguments, .. }: Call) -> Self {
        Self { module: function, grid, threads, arguments }
    }
}

/// Declares [`Api`], with a method for each function that turns its status into an error.
macro_rules! functions {
    ($($name:ident($($argument:ident: $ty:ty),*);)*) => {
        pub(crate) struct Api {
            pub(crate) contents: Contents,
            error: unsafe extern "C" fn() -> *const c_char,
            $($name: unsafe extern "C" fn($($ty),*) -> c_int,)*
        }

        impl Api {
            /// # Safety
            /// The library has this crate's version.
            unsafe fn bind(library: &Library, contents: Contents) -> Result<Self> {
                // SAFETY: in that version these are the functions' types.
                unsafe {
                    Ok(Self {
                        contents,
                        error: library.function("brisq_sycl_error")?,
                        $($name: library.function(concat!("brisq_sycl_", stringify!($name)))?,)*
                    })
                }
            }

            $(pub(crate) unsafe fn $name(&self, $($argument: $ty),*) -> Result<()> {
                // SAFETY: the caller gives live handles of the right sorts, and ranges within their memory.
                self.check(unsafe { (self.$name)($($argument),*) }, stringify!($name))
            })*
        }
    };
}

functions! {
    count(count: &mut usize);
    describe(index: usize, device: &mut Handle, about: &mut Description);
    allocate(device: Handle, bytes: usize, address: &mut Handle);
    allocate_pinned(device: Handle, bytes: usize, address: &mut Handle);
    free(device: Handle, address: Handle);
    new_stream(device: Handle, stream: &mut Handle);
    delete_stream(stream: Handle);
    new_module(device: Handle, name: Handle, module: &mut Handle);
    delete_module(module: Handle);
    new_graph(device: Handle, graph: &mut Handle);
    delete_graph(graph: Handle);
    append(graph: Handle, launch: &Launch);
    new_executable(graph: Handle, executable: &mut Handle);
    delete_executable(executable: Handle);
    launch(stream: Handle, launch: &Launch);
    launch_graph(stream: Handle, executable: Handle);
    zero(stream: Handle, address: Handle, bytes: usize);
    copy(stream: Handle, to: Handle, from: Handle, bytes: usize);
    wait(stream: Handle);
}

impl Api {
    /// The library, which is loaded on first use.
    pub(crate) fn get() -> Result<&'static Self> {
        static API: OnceLock<Result<Api>> = OnceLock::new();
        API.get_or_init(Self::load).as_ref().map_err(Error::clone)
    }

    fn load() -> Result<Self> {
        let file = location::kernel_library()?;
        let rebuild = "build both again with `cargo xtask plugin sycl --release`";
        let library = Library::load(&file).map_err(|error| {
            let runtime =
                "it needs the oneAPI runtime that it was built with: install that and source its setvars script";
            Error::unsupported(format!("{error}; {runtime}, or {rebuild}"))
        })?;
        // SAFETY: every version has this function, with this type.
        let theirs =
            unsafe { library.function::<unsafe extern "C" fn() -> u64>("brisq_sycl_version").map(|get| get()) };
        let contents = Contents::expected();
        if theirs.ok() != Some(contents.version) {
            return Err(Error::unsupported(format!("{} wasn't built for this plugin; {rebuild}", file.display())));
        }
        // SAFETY: the versions agree.
        unsafe { Self::bind(&library, contents) }
    }

    fn check(&self, status: c_int, function: &str) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it gives a C string, which lasts until this thread's next call.
        let reason = unsafe { CStr::from_ptr((self.error)()) }.to_string_lossy();
        let kind = if status == OUT_OF_MEMORY { ErrorKind::OutOfMemory } else { ErrorKind::Failed };
        Err(Error::new(kind, format!("SYCL failed in {function}: {}", reason.trim())))
    }
}
