//! The device that a [`Driver`] makes.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::sync::Arc;

use brisq_gpu::kernel::Kernel;
use brisq_gpu::{Device, KernelCache, Launch, Limits, Purpose, option};
use tensor_ir::{DeviceInfo, Error, ErrorKind, Result};

use crate::queue::{Owned, Queue};
use crate::recording::Recording;
use crate::staging::Staging;
use crate::{Driver, Handle, Resource, Source};

/// The blocks of attention that keep one multiprocessor busy.
const BLOCKS_PER_PROCESSOR: usize = 4;

/// A [`Device`] on a driver: `tensor_ir::export_backend!(brisq_gpu::Gpu<Simt<MyDriver>>)`.
pub struct Simt<D: Driver> {
    queue: Arc<Queue<D>>,
    staging: Staging<D>,
    cache: KernelCache,
    uses_graphs: bool,
    has_compiled: bool,
}

/// A loaded kernel.
pub struct Built<D: Driver> {
    _module: Owned<D>,
    /// HIP reads it for as long as the module is loaded.
    _code: Vec<u8>,
    pub(crate) function: Handle,
}

impl<D: Driver> Simt<D> {
    /// The driver keeps its own cache of what it makes of prebuilt code.
    fn code(&mut self, source: &Source) -> Result<Vec<u8>> {
        let driver = &self.queue.driver;
        if let Some(code) = driver.prebuilt(source) {
            return Ok(code.to_vec());
        }
        self.cache.get_or_build(&[&driver.identity(), &source.text], || {
            if !std::mem::replace(&mut self.has_compiled, true) {
                log::info!("{}: compiling kernels, which are kept for later runs", D::NAME.to_string_lossy());
            }
            driver.compile(source)
        })
    }
}

impl<D: Driver> Device for Simt<D> {
    const NAME: &'static CStr = D::NAME;
    type Buffer = Owned<D>;
    type Built = Built<D>;
    type Recording = Recording<D>;

    fn devices() -> Result<Vec<DeviceInfo>> {
        D::devices()
    }

    fn open(index: usize, options: &[(&str, &str)]) -> Result<Self> {
        let wants_graphs = option(options, "graphs", "true or false")?.unwrap_or(true);
        let queue = Queue::new(D::open(index, options)?)?;
        let uses_graphs = wants_graphs && queue.driver.takes_graphs();
        let cache = KernelCache::new(&D::NAME.to_string_lossy());
        Ok(Self { staging: Staging::new(&queue)?, queue, cache, uses_graphs, has_compiled: false })
    }

    fn identity(&self) -> String {
        format!("{}{}", self.queue.driver.identity(), if self.uses_graphs { "" } else { ", without graphs" })
    }

    fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        limits.buffer_bytes = self.queue.driver.largest_buffer().min(u32::MAX as usize);
        limits.workgroups = BLOCKS_PER_PROCESSOR * self.queue.driver.processors();
        limits
    }

    fn allocate(&mut self, bytes: usize, purpose: Purpose) -> Result<Owned<D>> {
        // SAFETY: memory is made of nothing.
        let buffer = unsafe { self.queue.create(Resource::Memory(bytes)) }.map_err(|error| {
            if error.kind() != ErrorKind::OutOfMemory {
                return error;
            }
            let (backend, mib) = (D::NAME.to_string_lossy(), bytes.div_ceil(1 << 20));
            let advice = "use a shorter context, or put fewer layers on it";
            Error::new(error.kind(), format!("the {backend} device has no memory for another {mib} MiB; {advice}"))
        })?;
        if purpose == Purpose::State {
            // SAFETY: the range is the buffer, which waits for the stream before it is freed.
            self.queue.enter(|driver, stream| unsafe { driver.zero(stream, buffer.handle(), bytes) })?;
        }
        Ok(buffer)
    }

    fn write(&mut self, buffer: &Owned<D>, offset: usize, bytes: &[u8]) -> Result<()> {
        self.staging.write(buffer, offset, bytes)
    }

    fn read(&mut self, buffer: &Owned<D>, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.staging.read(buffer, offset, bytes)
    }

    fn wait(&mut self) -> Result<()> {
        self.staging.wait()
    }

    fn build(&mut self, kernel: Kernel) -> Result<Built<D>> {
        let source = Source::new(kernel, self.queue.driver.dialect());
        let mut code = self.code(&source)?;
        let name = CString::new(source.name).expect("a kernel's name is an identifier");
        // SAFETY: the code is whole and this driver's, and the module is the one just made.
        let (function, module) = unsafe {
            let module = self.queue.create(Resource::Module { code: Handle(code.as_mut_ptr().cast()) })?;
            (self.queue.enter(|driver, _| driver.function(module.handle(), &name))?, module)
        };
        Ok(Built { _module: module, _code: code, function })
    }

    fn record(&mut self, launches: &[Launch<'_, Self>]) -> Result<Recording<D>> {
        Recording::new(&self.queue, launches, self.uses_graphs)
    }

    fn replay(&mut self, recording: &mut Recording<D>) -> Result<()> {
        recording.replay(&self.queue)
    }
}
