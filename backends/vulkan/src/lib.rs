//! The backend for Vulkan GPUs, and for Metal on Apple's devices, through wgpu. It needs no SDK, and loads the system's
//! driver when its devices are first listed.
//!
//! It takes the options of [`brisq_gpu`], and these:
//!
//! | Option | Meaning |
//! | --- | --- |
//! | `subgroups` | `false` reduces through shared memory, even where the device has subgroups |
//! | `f16` | `false` packs halves in words, even where the device has 16-bit floats |

mod adapters;
mod faults;
mod pipeline;
mod recording;
mod source;

use std::ffi::CStr;

use brisq_gpu::kernel::Kernel;
use brisq_gpu::{Device, Gpu, Launch, Limits, Purpose};
use tensor_ir::{DeviceInfo, Error, Plugin, Result};
use wgpu::{BufferUsages, Features};

use crate::faults::{Faults, failure};
use crate::pipeline::Pipeline;
use crate::recording::Recording;
use crate::source::Abilities;

/// wgpu keeps a copy of what is written until the queue has run. It is made to run after this much.
const MAX_PENDING_BYTES: usize = 32 << 20;
/// Larger reads are done in pieces.
const MAX_READ_BYTES: usize = 32 << 20;
/// The smallest that wgpu takes. In its usual blocks of 64 MiB, a matrix of 33 would waste as much again.
const BLOCK_BYTES: usize = 4 << 20;

struct Vulkan {
    device: wgpu::Device,
    queue: wgpu::Queue,
    faults: Faults,
    abilities: Abilities,
    pending_bytes: usize,
    /// What the host can map. It grows to the largest read.
    read_back: wgpu::Buffer,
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

impl Vulkan {
    fn read_piece(&mut self, source: &wgpu::Buffer, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let len = bytes.len() as u64;
        if self.read_back.size() < len {
            let larger = buffer(&self.device, bytes.len().next_power_of_two(), BufferUsages::MAP_READ);
            self.faults.check()?;
            self.read_back = larger;
        }
        let mut encoder = self.device.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(source, offset as u64, &self.read_back, 0, len);
        self.queue.submit([encoder.finish()]);
        let faults = self.faults.clone();
        self.read_back.map_async(wgpu::MapMode::Read, ..len, move |outcome| {
            outcome.unwrap_or_else(|error| faults.note(failure(error)));
        });
        let copied = self.finish().and_then(|()| {
            bytes.copy_from_slice(&self.read_back.get_mapped_range(..len).map_err(failure)?);
            Ok(())
        });
        self.read_back.unmap();
        copied.and(self.faults.check())
    }

    /// Waits for what has been submitted.
    fn finish(&mut self) -> Result<()> {
        self.pending_bytes = 0;
        self.faults.wait(&self.device, &self.queue)
    }
}

impl Device for Vulkan {
    const NAME: &'static CStr = c"vulkan";
    type Buffer = wgpu::Buffer;
    type Built = Pipeline;
    type Recording = Recording;

    fn devices() -> Result<Vec<DeviceInfo>> {
        Ok(adapters::all()?.iter().map(adapters::describe).collect())
    }

    fn open(index: usize, options: &[(&str, &str)]) -> Result<Self> {
        let adapter =
            adapters::all()?.get(index).ok_or_else(|| Error::invalid(format!("there is no vulkan{index}")))?;
        let mut features = adapter.features() & (Features::PIPELINE_CACHE | Features::SUBGROUP | Features::SHADER_F16);
        for (name, feature) in [("subgroups", Features::SUBGROUP), ("f16", Features::SHADER_F16)] {
            if brisq_gpu::option(options, name, "true or false")? == Some(false) {
                features.remove(feature);
            }
        }
        let block = BLOCK_BYTES as u64;
        let descriptor = wgpu::DeviceDescriptor {
            required_features: features,
            required_limits: adapter.limits(),
            memory_hints: wgpu::MemoryHints::Manual { suballocated_device_memory_block_size: block..block },
            ..Default::default()
        };
        let (device, queue) = adapters::ready(adapter.request_device(&descriptor)).map_err(failure)?;
        let lanes = if features.contains(Features::SUBGROUP) { adapter.get_info().subgroup_min_size } else { 1 };
        let abilities = Abilities { lanes: lanes.clamp(1, 32), f16: features.contains(Features::SHADER_F16) };
        let (faults, read_back) = (Faults::watch(&device), buffer(&device, 16, BufferUsages::MAP_READ));
        let opened = Self { device, queue, faults, abilities, pending_bytes: 0, read_back };
        log::info!("vulkan: {}", opened.identity());
        opened.faults.check().map(|()| opened)
    }

    fn identity(&self) -> String {
        let wgpu::AdapterInfo { name, driver, driver_info, .. } = self.device.adapter_info();
        let Abilities { lanes, f16 } = self.abilities;
        format!("{name}, driver {driver} {driver_info}, {lanes} lanes, {} f16", if f16 { "with" } else { "without" })
    }

    fn limits(&self) -> Limits {
        let (own, mut limits) = (self.device.limits(), Limits::default());
        let most = own.max_storage_buffer_binding_size.min(own.max_buffer_size);
        limits.buffer_bytes = limits.buffer_bytes.min(most.try_into().unwrap_or(usize::MAX));
        limits.block_bytes = BLOCK_BYTES;
        if self.device.adapter_info().device_type != wgpu::DeviceType::DiscreteGpu {
            limits.workgroups /= 4;
        }
        limits
    }

    /// wgpu zeroes every buffer before its first use.
    fn allocate(&mut self, bytes: usize, _: Purpose) -> Result<wgpu::Buffer> {
        let made = buffer(&self.device, bytes, BufferUsages::STORAGE | BufferUsages::COPY_SRC);
        self.faults.check().map(|()| made)
    }

    fn write(&mut self, buffer: &wgpu::Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        self.queue.write_buffer(buffer, offset as u64, bytes);
        self.pending_bytes += bytes.len();
        if self.pending_bytes > MAX_PENDING_BYTES { self.wait() } else { self.faults.check() }
    }

    fn read(&mut self, buffer: &wgpu::Buffer, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let mut pieces = (offset..).step_by(MAX_READ_BYTES).zip(bytes.chunks_mut(MAX_READ_BYTES));
        pieces.try_for_each(|(offset, piece)| self.read_piece(buffer, offset, piece))
    }

    fn wait(&mut self) -> Result<()> {
        self.queue.submit([]);
        self.finish()
    }

    fn build(&mut self, kernel: Kernel) -> Result<Pipeline> {
        // At the debug level, wgpu's compiler logs thousands of lines for each kernel. Only the thread that lowered the
        // level puts it back, or two that compile at once could leave it low.
        let lowered = Some(log::max_level()).filter(|&level| level > log::LevelFilter::Info);
        if lowered.is_some() {
            log::set_max_level(log::LevelFilter::Info);
        }
        let pipeline = Pipeline::new(&self.device, &self.identity(), kernel, self.abilities);
        if let Some(level) = lowered {
            log::set_max_level(level);
        }
        self.faults.check().map(|()| pipeline)
    }

    fn record(&mut self, launches: &[Launch<'_, Self>]) -> Result<Recording> {
        let recording = Recording::new(&self.device, &self.queue, launches);
        self.faults.check().and(recording)
    }

    fn replay(&mut self, recording: &mut Recording) -> Result<()> {
        recording.submit(&self.device, &self.queue);
        self.faults.check()
    }
}
