//! CANN: finding it, its declarations, and safe owners of its objects.
#![allow(unsafe_code)]

mod arguments;
mod context;
mod driver;
mod environment;
mod library;
mod memory;
mod operators;
mod runtime;
mod toolkit;

use std::ffi::{CStr, c_void};
use std::sync::OnceLock;

use tensor_ir::{Error, Result};

pub(crate) use self::arguments::{Buffers, Ints, List, Scalar};
pub(crate) use self::context::{Capture, Context, Stream};
pub(crate) use self::memory::{Buffer, Pinned};
use self::operators::Operators;
pub(crate) use self::operators::{Call, KEEP_DTYPE};
use self::runtime::Runtime;
use self::toolkit::Toolkit;
use crate::chip::Chip;

/// A pointer to one of CANN's objects, or into a device's memory.
type Handle = *mut c_void;

/// The libraries, loaded and initialised.
pub(crate) struct Cann {
    runtime: Runtime,
    operators: Operators,
    pub(crate) chip: Chip,
    /// The chip's full name.
    pub(crate) name: String,
    /// The toolkit's version and folder.
    pub(crate) description: String,
    pub(crate) devices: usize,
}

impl Cann {
    /// Loads CANN on first use, or says which part of it is missing.
    pub(crate) fn get() -> Result<&'static Self> {
        static CANN: OnceLock<Result<Cann>> = OnceLock::new();
        CANN.get_or_init(Self::load).as_ref().map_err(Error::clone)
    }

    fn load() -> Result<Self> {
        if !cfg!(target_os = "linux") {
            return Err(Error::unsupported("CANN, the Ascend toolkit, runs only on Linux"));
        }
        let toolkit = Toolkit::find().map_err(driver::explain)?;
        toolkit.export();
        let runtime = toolkit.runtime().map_err(driver::explain)?;
        let (devices, name) = start(&runtime).map_err(driver::explain)?;
        let (chip, kernels) = Chip::from_name(&name)?;
        let operators = toolkit.operators(chip, kernels)?;
        Ok(Self { runtime, operators, chip, name, description: toolkit.to_string(), devices })
    }
}

/// The number of devices, and their chip's name. `aclFinalize` is never called: the app may use CANN too, and some
/// releases can't start a second time.
fn start(runtime: &Runtime) -> Result<(usize, String)> {
    let mut count = 0;
    // SAFETY: no configuration file is needed, and the name is null or a static string.
    unsafe {
        runtime.aclInit(std::ptr::null())?;
        runtime.aclrtGetDeviceCount(&mut count)?;
        let name = (runtime.aclrtGetSocName)();
        if count == 0 || name.is_null() {
            return Err(Error::unsupported("CANN finds no NPU; see `npu-smi info` and ASCEND_RT_VISIBLE_DEVICES"));
        }
        Ok((count as usize, CStr::from_ptr(name).to_string_lossy().into_owned()))
    }
}
