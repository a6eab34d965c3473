//! What a backend implements.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};

use tensor_ir::{DeviceInfo, Error, Result};

use crate::{Dialect, Source};

/// An address on the device or the host, or one of the driver's objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(pub *mut c_void);

// SAFETY: a driver's objects belong to a context, not to a thread.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    /// No object.
    pub const NULL: Self = Self(std::ptr::null_mut());

    pub(crate) fn offset(self, bytes: usize) -> Self {
        Self(self.0.wrapping_byte_add(bytes))
    }
}

/// What a driver makes, and must destroy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    /// So many bytes on the device.
    Memory(usize),
    /// So many page-locked bytes on the host.
    Pinned(usize),
    /// A stream that doesn't wait for the default one.
    Stream,
    /// A graph with no nodes.
    Graph,
    /// A graph made ready to launch.
    Executable {
        /// A [`Resource::Graph`], which isn't needed afterwards.
        graph: Handle,
    },
    /// Loaded code.
    Module {
        /// The address of what [`Driver::compile`] gave.
        code: Handle,
    },
}

/// One launch, with no dynamic shared memory. The driver copies the arguments.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Call {
    /// The kernel.
    pub function: Handle,
    /// The blocks in each dimension.
    pub grid: [u32; 3],
    /// The threads in a block, all in its first dimension.
    pub threads: u32,
    /// The address of each argument.
    pub arguments: *mut *mut c_void,
}

/// One GPU, through CUDA's driver API or one like it. Lack of memory is `OutOfMemory`, and other faults are `Failed`.
///
/// # Safety
/// The unsafe methods must be called within [`Driver::enter`], with live handles of this driver and of the right sort.
/// Ranges must lie within their memory, and whatever queued work uses must be left alone until a [`Driver::wait`].
#[allow(clippy::missing_safety_doc)]
pub trait Driver: Sized + Send + Sync + 'static {
    /// The backend's name.
    const NAME: &'static CStr;

    /// The devices that can be used, or why there are none.
    fn devices() -> Result<Vec<DeviceInfo>>;

    /// Opens one of [`Driver::devices`].
    fn open(index: usize, options: &[(&str, &str)]) -> Result<Self>;

    /// The product, and the versions and settings that its code depends on.
    fn identity(&self) -> String;

    /// Its multiprocessors or compute units.
    fn processors(&self) -> usize;

    /// The most bytes in one [`Resource::Memory`].
    fn largest_buffer(&self) -> usize {
        usize::MAX
    }

    /// Whether it may be given graphs.
    fn takes_graphs(&self) -> bool {
        true
    }

    /// What its kernels are written for.
    fn dialect(&self) -> Dialect;

    /// A kernel's code, if the backend carries it.
    fn prebuilt(&self, _source: &Source) -> Option<Vec<u8>> {
        None
    }

    /// Makes a kernel's code.
    fn compile(&self, source: &Source) -> Result<Vec<u8>>;

    /// Makes this the thread's device while `work` runs. An app that uses the driver too gets its own back.
    fn enter<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T>;

    /// Makes a resource.
    unsafe fn create(&self, resource: Resource) -> Result<Handle>;

    /// Destroys what [`Driver::create`] made of this resource.
    unsafe fn destroy(&self, resource: Resource, handle: Handle) -> Result<()>;

    /// A kernel in a module.
    unsafe fn function(&self, module: Handle, name: &CStr) -> Result<Handle>;

    /// Adds a launch to a graph, after one of its nodes or as the first, and gives the new node.
    unsafe fn add_node(&self, graph: Handle, after: Option<&Handle>, call: Call) -> Result<Handle>;

    /// Queues a launch.
    unsafe fn launch(&self, stream: Handle, call: Call) -> Result<()>;

    /// Queues an executable graph.
    unsafe fn launch_graph(&self, stream: Handle, executable: Handle) -> Result<()>;

    /// Queues the zeroing of memory on the device.
    unsafe fn zero(&self, stream: Handle, device: Handle, bytes: usize) -> Result<()>;

    /// Queues a copy from pinned memory to the device.
    unsafe fn upload(&self, stream: Handle, device: Handle, host: Handle, bytes: usize) -> Result<()>;

    /// Queues a copy from the device to pinned memory.
    unsafe fn download(&self, stream: Handle, device: Handle, host: Handle, bytes: usize) -> Result<()>;

    /// Waits for a stream.
    unsafe fn wait(&self, stream: Handle) -> Result<()>;
}

/// The GPUs that could be described, so that a bad one hides no other. If there is none, it is the first one's fault.
pub fn usable<T>(gpus: impl Iterator<Item = Result<T>>) -> Result<Vec<T>> {
    let (good, bad): (Vec<_>, Vec<_>) = gpus.partition(Result::is_ok);
    let mut faults = bad.into_iter().filter_map(Result::err);
    if good.is_empty() {
        return Err(faults.next().unwrap_or_else(|| Error::unsupported("the driver finds no GPU")));
    }
    faults.for_each(|fault| log::debug!("{fault}"));
    good.into_iter().collect()
}
