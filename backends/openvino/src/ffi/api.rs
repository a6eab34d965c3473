//! The functions of `libopenvino_c`, and its way with handles and errors.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use brisq_gpu::Library;
use tensor_ir::{Error, ErrorKind, Result};

use crate::search;

/// A year, and a number within it.
pub(crate) type Release = (u32, u32);

/// Before it, element types had other numbers.
const OLDEST: Release = (2025, 1);

pub(super) type Raw = *mut c_void;
type Text = *const c_char;
type Status = c_int;

#[repr(C)]
pub(super) struct Shape {
    pub(super) rank: i64,
    pub(super) dims: *const i64,
}

#[repr(C)]
pub(super) struct Version {
    build: Text,
    description: Text,
}

#[repr(C)]
pub(super) struct Names {
    pub(super) names: *const Text,
    pub(super) len: usize,
}

macro_rules! functions {
    ($(fn $name:ident($($parameters:tt)*) $(-> $result:ty)?;)*) => {
        pub(super) struct Api {
            $(pub(super) $name: unsafe extern "C" fn($($parameters)*) $(-> $result)?,)*
        }

        impl Api {
            fn bind(library: &Library) -> Result<Self> {
                // SAFETY: each has the type that OpenVINO's headers declare.
                unsafe { Ok(Self { $($name: library.function(concat!("ov_", stringify!($name)))?,)* }) }
            }
        }
    };
}

functions! {
    fn get_openvino_version(*mut Version) -> Status;
    fn version_free(*mut Version);
    fn get_last_err_msg() -> Text;
    fn free(Text);
    fn core_create(*mut Raw) -> Status;
    fn core_free(Raw);
    fn core_get_available_devices(Raw, *mut Names) -> Status;
    fn available_devices_free(*mut Names);
    fn core_get_property(Raw, Text, Text, *mut Text) -> Status;
    fn core_set_property(Raw, Text, ...) -> Status;
    fn core_get_default_context(Raw, Text, *mut Raw) -> Status;
    fn remote_context_create_host_tensor(Raw, c_int, Shape, *mut Raw) -> Status;
    fn remote_context_free(Raw);
    fn core_read_model_from_memory_buffer(Raw, Text, usize, Raw, *mut Raw) -> Status;
    fn model_free(Raw);
    fn core_compile_model(Raw, Raw, Text, usize, *mut Raw, ...) -> Status;
    fn compiled_model_get_property(Raw, Text, *mut Text) -> Status;
    fn compiled_model_inputs_size(Raw, *mut usize) -> Status;
    fn compiled_model_outputs_size(Raw, *mut usize) -> Status;
    fn compiled_model_create_infer_request(Raw, *mut Raw) -> Status;
    fn compiled_model_free(Raw);
    fn infer_request_set_input_tensor_by_index(Raw, usize, Raw) -> Status;
    fn infer_request_infer(Raw) -> Status;
    fn infer_request_get_output_tensor_by_index(Raw, usize, *mut Raw) -> Status;
    fn infer_request_free(Raw);
    fn tensor_create_from_host_ptr(c_int, Shape, *mut c_void, *mut Raw) -> Status;
    fn tensor_get_byte_size(Raw, *mut usize) -> Status;
    fn tensor_data(Raw, *mut *mut c_void) -> Status;
    fn tensor_free(Raw);
}

/// An object of OpenVINO's, which is freed with this.
pub(super) struct Handle {
    pub(super) raw: Raw,
    free: unsafe extern "C" fn(Raw),
}

// SAFETY: OpenVINO's objects belong to no thread, and those that calls change are behind `&mut`.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: `Api::make` paired the object with its function, and this is its only owner.
        unsafe { (self.free)(self.raw) }
    }
}

impl Api {
    /// The first installation that loads, or else what is wrong with the first one.
    pub(super) fn get() -> Result<&'static Self> {
        static API: LazyLock<Result<Api>> = LazyLock::new(|| {
            let files = search::libraries(&|name| std::env::var_os(name))?;
            Api::load(&files[0]).or_else(|error| files[1..].iter().find_map(|file| Api::load(file).ok()).ok_or(error))
        });
        API.as_ref().map_err(Error::clone)
    }

    fn load(path: &Path) -> Result<Self> {
        // One that fails here may still be found by the system.
        search::dependencies(path).iter().for_each(|dependency| drop(Library::load(dependency)));
        let api = Self::bind(&Library::load(path)?)?;
        let (build, release) = api.version()?;
        if release < OLDEST {
            let (path, (year, number)) = (path.display(), OLDEST);
            return Err(Error::unsupported(format!("{path} is OpenVINO {build}; install {year}.{number} or later")));
        }
        log::debug!("openvino: loaded {}", path.display());
        Ok(api)
    }

    /// The build's name, such as `2026.5.1`, and the release in it.
    pub(super) fn version(&self) -> Result<(String, Release)> {
        let mut version = Version { build: null(), description: null() };
        // SAFETY: the call fills the struct with texts, which are copied before they are freed.
        let build = unsafe {
            self.check((self.get_openvino_version)(&mut version))?;
            let build = copy(version.build);
            (self.version_free)(&mut version);
            build.split('-').next().unwrap_or_default().to_owned()
        };
        let mut numbers = build.split('.').map(|number| number.parse().unwrap_or(0));
        let release = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        Ok((build, release))
    }

    pub(super) fn check(&self, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it gives a copy of the message, or null.
        let message = unsafe { self.take((self.get_last_err_msg)()) };
        // Each level of OpenVINO adds a line with its own source file.
        let lines =
            message.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("Exception from"));
        let message = lines.collect::<Vec<_>>().join(" ");
        let lacks_memory = ["bad_alloc", "ailed to allocate", "OUT_OF_"].iter().any(|sign| message.contains(sign));
        let kind = if lacks_memory { ErrorKind::OutOfMemory } else { ErrorKind::Failed };
        Err(Error::new(kind, format!("OpenVINO failed with status {status}: {message}")))
    }

    /// # Safety
    /// If `create` succeeds, it has written an object that `free` frees.
    pub(super) unsafe fn make(
        &self,
        free: unsafe extern "C" fn(Raw),
        create: impl FnOnce(*mut Raw) -> Status,
    ) -> Result<Handle> {
        let mut raw = null_mut();
        self.check(create(&mut raw)).map(|()| Handle { raw, free })
    }

    /// # Safety
    /// If `get` succeeds, it has written a text that is the caller's to free.
    pub(super) unsafe fn text(&self, get: impl FnOnce(*mut Text) -> Status) -> Result<String> {
        let mut text = null();
        // SAFETY: the caller's promise.
        self.check(get(&mut text)).map(|()| unsafe { self.take(text) })
    }

    /// # Safety
    /// `text` is null, or is the caller's to free.
    unsafe fn take(&self, text: Text) -> String {
        // SAFETY: the caller's promise. Freeing null does nothing.
        unsafe {
            let copied = copy(text);
            (self.free)(text);
            copied
        }
    }
}

/// # Safety
/// `text` is null or a C string.
pub(super) unsafe fn copy(text: Text) -> String {
    // SAFETY: the caller's promise.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned() }
}

pub(super) fn c_text(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::invalid(format!("{text:?} holds a zero byte")))
}
