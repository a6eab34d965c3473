//! The device that a [`Driver`] makes.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::sync::Arc;

use brisq_gpu::kernel::Kernel;
use brisq_gpu::{Device, KernelCache, Launch, Limits, Purpose, Tuning, option};
use tensor_ir::{DeviceInfo, Error, ErrorKind, Result};

use crate::grid::Work;
use crate::queue::{Owned, Queue};
use crate::recording::{Recording, Step};
use crate::shape::Shape;
use crate::sizes::Sizes;
use crate::staging::Staging;
use crate::{Dialect, Driver, Handle, Resource, Source};

/// A [`Device`] on a driver: `tensor_ir::export_backend!(brisq_gpu::Gpu<Simt<MyDriver>>)`.
pub struct Simt<D: Driver> {
    queue: Arc<Queue<D>>,
    staging: Staging<D>,
    cache: KernelCache,
    sizes: Sizes,
    uses_graphs: bool,
    fuses: bool,
    has_compiled: bool,
}

/// A kernel, loaded in each of its shapes.
pub struct Built<D: Driver> {
    shapes: Vec<Shape>,
    loaded: Vec<Loaded<D>>,
}

struct Loaded<D: Driver> {
    _module: Owned<D>,
    /// HIP reads it for as long as the module is loaded.
    _code: Vec<u8>,
    function: Handle,
}

impl<D: Driver> Simt<D> {
    /// The driver keeps its own cache of what it makes of prebuilt code.
    fn code(&mut self, source: &Source) -> Result<Vec<u8>> {
        let driver = &self.queue.driver;
        if let Some(code) = driver.prebuilt(source) {
            return Ok(code);
        }
        self.cache.get_or_build(&[&driver.identity(), &source.text], || {
            if !std::mem::replace(&mut self.has_compiled, true) {
                log::info!("{}: compiling kernels, which are kept for later runs", D::NAME.to_string_lossy());
            }
            driver.compile(source)
        })
    }

    fn load(&mut self, source: &Source) -> Result<Loaded<D>> {
        let mut code = self.code(source)?;
        let name = CString::new(source.name.as_str()).expect("a kernel's name is an identifier");
        let refusal = |error: Error| Error::new(error.kind(), format!("{} can't be loaded: {error}", source.name));
        let resource = Resource::Module { code: Handle(code.as_mut_ptr().cast()) };
        // SAFETY: the code is whole, and is this driver's.
        let module = unsafe { self.queue.create(resource) }.map_err(refusal)?;
        // SAFETY: the module is the one just made.
        let function =
            self.queue.enter(|driver, _| unsafe { driver.function(module.handle(), &name) }).map_err(refusal)?;
        Ok(Loaded { _module: module, _code: code, function })
    }

    fn build_for(&mut self, kernel: Kernel, dialect: Dialect) -> Result<Built<D>> {
        let shapes = Shape::all(kernel, dialect, &self.sizes);
        let loaded =
            shapes.iter().map(|shape| self.load(&Source::new(kernel, shape, dialect))).collect::<Result<_>>()?;
        Ok(Built { shapes, loaded })
    }

    fn steps(&self, launch: &Launch<'_, Self>) -> Vec<Step> {
        let work = Work { kernel: launch.kernel, parameters: launch.parameters, extent: launch.extent };
        let grid = work.grid(&launch.built.shapes, &self.sizes, self.queue.driver.processors());
        let buffers: Vec<Handle> = launch.buffers.iter().map(|buffer| buffer.handle()).collect();
        Step::all(launch.built.loaded[grid.shape].function, &grid, &buffers, launch.parameters)
    }

    fn has_tensor_cores(&self) -> bool {
        self.queue.driver.dialect().tensor_cores().is_some()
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
        let wants_fusion = option(options, "fusion", "true or false")?.unwrap_or(true);
        let sizes = Sizes::from_env()?;
        let queue = Queue::new(D::open(index, options)?)?;
        let uses_graphs = wants_graphs && queue.driver.takes_graphs();
        let fuses = wants_fusion && queue.driver.dialect().limits(&sizes).fuses;
        let cache = KernelCache::new(&D::NAME.to_string_lossy());
        Ok(Self { staging: Staging::new(&queue)?, queue, cache, sizes, uses_graphs, fuses, has_compiled: false })
    }

    fn identity(&self) -> String {
        let graphs = if self.uses_graphs { "" } else { ", without graphs" };
        let fusion = if self.fuses { "" } else { ", without fusion" };
        let tuning = &self.sizes.tuning;
        let tuned = if *tuning == Tuning::default() { String::new() } else { format!(", tuned to {tuning}") };
        format!("{}{graphs}{fusion}{tuned}", self.queue.driver.identity())
    }

    fn plainer_option(&self) -> Option<(&'static str, &'static str)> {
        let features =
            [("tensor-cores", self.has_tensor_cores()), ("fusion", self.fuses), ("graphs", self.uses_graphs)];
        features.iter().find(|(_, is_on)| *is_on).map(|&(name, _)| (name, "false"))
    }

    fn limits(&self) -> Limits {
        let mut limits = self.queue.driver.dialect().limits(&self.sizes);
        limits.fuses = self.fuses;
        limits.buffer_bytes = self.queue.driver.largest_buffer().min(u32::MAX as usize);
        limits.workgroups = self.sizes.attend_blocks * self.queue.driver.processors();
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
        self.build_for(kernel, self.queue.driver.dialect())
    }

    /// Attention keeps its tensor cores, since no other kernel takes as many queries as the plan gives it.
    fn build_plain(&mut self, kernel: Kernel) -> Result<Built<D>> {
        if self.has_tensor_cores() && matches!(kernel, Kernel::Gemm(_)) {
            return self.build_for(kernel, Dialect::Cuda);
        }
        self.build(kernel)
    }

    fn record(&mut self, launches: &[Launch<'_, Self>]) -> Result<Recording<D>> {
        let steps = launches.iter().flat_map(|launch| self.steps(launch)).collect();
        Recording::new(&self.queue, steps, self.uses_graphs)
    }

    fn replay(&mut self, recording: &mut Recording<D>) -> Result<()> {
        recording.replay(&self.queue)
    }
}
