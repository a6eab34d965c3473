//! The backend for Vulkan GPUs, and for Metal on Apple's devices, through wgpu. It needs no SDK, and loads the system's
//! driver when its devices are first listed. Its name is `metal` on Apple's devices, and `vulkan` elsewhere.
//!
//! It takes the options of [`brisq_gpu`], and these, each `true` or `false`:
//!
//! | Option | Meaning |
//! | --- | --- |
//! | `matrices` | Whether prompts use cooperative matrices, where the device has them |
//! | `packed-dots` | `false` multiplies quantized weights as floats, as on Metal |
//! | `subnormals` | Whether the device is trusted to unpack subnormal halves, as Apple's GPUs are |
//! | `subgroups` | `false` reduces through shared memory, even where the device has subgroups |
//! | `f16` | `false` packs halves in words, even where the device has 16-bit floats |

mod adapters;
mod faults;
mod parameters;
mod pipeline;
mod platform;
mod queue;
mod recipe;
mod recording;
mod settings;
mod source;
mod staging;
#[cfg(test)]
mod translation;
mod unroll;
mod work;

use std::ffi::CStr;
use std::sync::Arc;

use brisq_gpu::kernel::Kernel;
use brisq_gpu::{Device, Gpu, Launch, Limits, Purpose};
use tensor_ir::{DeviceInfo, Error, Plugin, Result};
use wgpu::{Adapter, AdapterInfo, BufferUsages, Features};

use crate::faults::failure;
use crate::pipeline::Pipeline;
use crate::queue::Queue;
use crate::recording::Recording;
use crate::settings::Settings;

/// The smallest that wgpu takes. In its usual blocks of 64 MiB, a matrix of 33 would waste as much again.
const BLOCK_BYTES: usize = 4 << 20;

struct Vulkan {
    queue: Queue,
    settings: Settings,
}

tensor_ir::export_backend!(Gpu<Vulkan>);

/// The backend, linked in.
pub fn plugin() -> Plugin {
    Plugin::linked::<Gpu<Vulkan>>()
}

fn buffer(device: &wgpu::Device, bytes: usize, usage: BufferUsages) -> wgpu::Buffer {
    let usage = usage | BufferUsages::COPY_DST;
    device.create_buffer(&wgpu::BufferDescriptor { label: None, size: bytes as u64, usage, mapped_at_creation: false })
}

fn identity(info: &AdapterInfo, settings: &Settings) -> String {
    format!("{}, driver {} {}, {settings}", info.name, info.driver, info.driver_info)
}

#[allow(unsafe_code)]
fn request_device(adapter: &Adapter, settings: &Settings) -> Result<(wgpu::Device, wgpu::Queue)> {
    let block = BLOCK_BYTES as u64;
    let descriptor = wgpu::DeviceDescriptor {
        required_features: settings.features() | (adapter.features() & Features::PIPELINE_CACHE),
        required_limits: adapter.limits(),
        // SAFETY: the one such feature is cooperative matrices, whose loads and stores wgpu doesn't check. The kernels
        // keep them within their arrays, in a shape that the device has listed.
        experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
        memory_hints: wgpu::MemoryHints::Manual { suballocated_device_memory_block_size: block..block },
        ..Default::default()
    };
    adapters::ready(adapter.request_device(&descriptor)).map_err(failure)
}

/// At the debug level, wgpu's compiler logs thousands of lines for each kernel. Only the thread that lowered the level
/// puts it back, or two that compile at once could leave it low.
fn quietly<T>(compile: impl FnOnce() -> T) -> T {
    let lowered = Some(log::max_level()).filter(|&level| level > log::LevelFilter::Info);
    if lowered.is_some() {
        log::set_max_level(log::LevelFilter::Info);
    }
    let compiled = compile();
    if let Some(level) = lowered {
        log::set_max_level(level);
    }
    compiled
}

impl Vulkan {
    fn build_with(&self, kernel: Kernel, settings: &Settings) -> Result<Pipeline> {
        let pipeline = quietly(|| Pipeline::new(self.queue.device(), &self.identity(), kernel, settings));
        self.queue.check().map(|()| pipeline)
    }
}

impl Device for Vulkan {
    const NAME: &'static CStr = platform::NAME;
    type Buffer = wgpu::Buffer;
    type Built = Pipeline;
    type Recording = Arc<Recording>;

    fn devices() -> Result<Vec<DeviceInfo>> {
        Ok(adapters::all()?.iter().map(adapters::describe).collect())
    }

    fn open(index: usize, options: &[(&str, &str)]) -> Result<Self> {
        let name = Self::NAME.to_string_lossy();
        let adapter =
            adapters::all()?.get(index).ok_or_else(|| Error::invalid(format!("there is no {name}{index}")))?;
        let settings = Settings::new(adapter, options)?;
        log::info!("{name}: {}", identity(&adapter.get_info(), &settings));
        let (device, queue) = request_device(adapter, &settings)?;
        let queue = quietly(|| Queue::new(device, queue));
        queue.check().map(|()| Self { queue, settings })
    }

    fn identity(&self) -> String {
        identity(&self.queue.device().adapter_info(), &self.settings)
    }

    fn plainer_option(&self) -> Option<(&'static str, &'static str)> {
        let abilities = self.settings.abilities;
        if abilities.matrices.is_some() {
            return Some(("matrices", "false"));
        }
        abilities.subnormals.then_some(("subnormals", "false"))
    }

    fn limits(&self) -> Limits {
        let own = self.queue.device().limits();
        let most = own.max_storage_buffer_binding_size.min(own.max_buffer_size);
        let mut limits = Limits::default();
        limits.buffer_bytes = limits.buffer_bytes.min(most.try_into().unwrap_or(usize::MAX));
        limits.block_bytes = BLOCK_BYTES;
        limits.workgroups = self.settings.workgroups() as usize;
        limits.gemv_rows = self.settings.tuned("gemv-rows", limits.gemv_rows as u32) as usize;
        limits
    }

    /// wgpu zeroes every buffer before its first use.
    fn allocate(&mut self, bytes: usize, _: Purpose) -> Result<wgpu::Buffer> {
        let made = buffer(self.queue.device(), bytes, BufferUsages::STORAGE | BufferUsages::COPY_SRC);
        self.queue.check().map(|()| made)
    }

    fn write(&mut self, buffer: &wgpu::Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        self.queue.write(buffer, offset, bytes);
        self.queue.check()
    }

    fn read(&mut self, buffer: &wgpu::Buffer, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.queue.read(buffer, offset, bytes)
    }

    fn wait(&mut self) -> Result<()> {
        self.queue.wait()
    }

    fn build(&mut self, kernel: Kernel) -> Result<Pipeline> {
        self.build_with(kernel, &self.settings)
    }

    fn build_plain(&mut self, kernel: Kernel) -> Result<Pipeline> {
        let mut settings = self.settings.clone();
        settings.abilities.matrices = None;
        settings.abilities.subnormals = false;
        self.build_with(kernel, &settings)
    }

    fn record(&mut self, launches: &[Launch<'_, Self>]) -> Result<Arc<Recording>> {
        let bounds = self.settings.bounds(&self.queue.device().limits());
        let recording = Recording::new(&mut self.queue, launches, bounds);
        self.queue.check().map(|()| Arc::new(recording))
    }

    fn replay(&mut self, recording: &mut Arc<Recording>) -> Result<()> {
        self.queue.replay(recording);
        self.queue.check()
    }
}
