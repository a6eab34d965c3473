//! An open device, as brisq-gpu sees it.

use std::ffi::CStr;

use brisq_gpu::format::{Format, TILE_ROWS};
use brisq_gpu::kernel::Kernel;
use brisq_gpu::{Launch, Limits, Purpose};
use opencl3::program::Program;
use tensor_ir::{DeviceInfo, Error, Result};

use crate::compiler::Compiler;
use crate::discovery::{self, Found};
use crate::driver::{Arguments, Buffer, Call, Queue, kernel_of};
use crate::features;
use crate::settings::Settings;
use crate::source::{ADRENO_FORMATS, ADRENO_TILE_ROWS, FEWEST_THREADS, Variant, wanted_threads};

/// The launches that are handed to the device together. It then works while the host queues more, and a phone's screen
/// gets its turns.
const FLUSHED_LAUNCHES: usize = 32;

pub(crate) struct Device {
    queue: Queue,
    compiler: Compiler,
    found: Found,
    settings: Settings,
    features: Vec<&'static str>,
}

pub(crate) struct Built {
    program: Program,
    name: String,
    variant: Variant,
}

impl Device {
    fn is_adreno_format(&self, format: Format) -> bool {
        self.settings.adreno && ADRENO_FORMATS.contains(&format.name)
    }

    /// Builds a variant with as many of its threads as the device lets it have.
    fn build_widest(&self, variant: Variant) -> Result<Built> {
        let source = variant.source(&self.features);
        match self.compiler.build(&self.queue, &source, variant.threads) {
            Err(error) if variant.threads > FEWEST_THREADS => {
                log::debug!("trying fewer threads: {error}");
                self.build_widest(Variant { threads: variant.threads / 2, ..variant })
            }
            program => Ok(Built { program: program?, name: source.name, variant }),
        }
    }
}

impl brisq_gpu::Device for Device {
    const NAME: &'static CStr = c"opencl";
    type Buffer = Buffer;
    type Built = Built;
    type Recording = Vec<Call>;

    fn devices() -> Result<Vec<DeviceInfo>> {
        Ok(discovery::all()?.into_iter().map(|found| found.info).collect())
    }

    fn open(index: usize, options: &[(&str, &str)]) -> Result<Self> {
        let found = discovery::all()?.into_iter().nth(index);
        let found = found.ok_or_else(|| Error::invalid(format!("OpenCL has no device {index}")))?;
        let settings = Settings::new(&found, options)?;
        let (queue, compiler) = (Queue::new(found.device)?, Compiler::new(&found));
        let features = features::choose(&queue, &compiler, &found, settings)?;
        let device = Self { queue, compiler, found, settings, features };
        log::debug!("opencl: {}", device.identity());
        Ok(device)
    }

    fn identity(&self) -> String {
        let Settings { adreno, threads, .. } = self.settings;
        let kernels = if adreno { "Adreno" } else { "general" };
        format!("{} ({kernels} kernels of up to {threads} threads, with {:?})", self.found.identity, self.features)
    }

    fn limits(&self) -> Limits {
        let (Found { buffer_bytes, image_bytes, compute_units, .. }, mut limits) = (&self.found, Limits::default());
        limits.buffer_bytes = *if self.settings.adreno { buffer_bytes.min(image_bytes) } else { buffer_bytes };
        // Attention's workgroups are small, and a compute unit holds many.
        limits.workgroups = (16 * compute_units).min(1024);
        // More wouldn't fit in the 32 KiB of local memory that every device has.
        limits.prompt_queries = 16;
        limits
    }

    fn tile_rows(&self, format: Format) -> usize {
        if self.is_adreno_format(format) { ADRENO_TILE_ROWS } else { TILE_ROWS }
    }

    fn allocate(&mut self, bytes: usize, purpose: Purpose) -> Result<Buffer> {
        let (is_written, has_image) = match purpose {
            Purpose::Tiles(format) => (false, self.is_adreno_format(format)),
            Purpose::Constant => (false, false),
            Purpose::Working => (true, self.settings.adreno),
            _ => (true, false),
        };
        self.queue.allocate(bytes, is_written, has_image)
    }

    fn write(&mut self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        self.queue.write(buffer, offset, bytes)
    }

    fn read(&mut self, buffer: &Buffer, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.queue.read(buffer, offset, bytes)
    }

    fn wait(&mut self) -> Result<()> {
        self.queue.finish()
    }

    fn build(&mut self, kernel: Kernel) -> Result<Built> {
        let (tile_rows, adreno) = match kernel {
            Kernel::Gemv { format, .. } | Kernel::Gemm(format) => {
                (self.tile_rows(format), self.is_adreno_format(format))
            }
            Kernel::Lookup(format) => (self.tile_rows(format), false),
            _ => (TILE_ROWS, false),
        };
        let variant = Variant { kernel, adreno, tile_rows, threads: wanted_threads(kernel).min(self.settings.threads) };
        match self.build_widest(variant) {
            // The general kernels read tiles of any height.
            Err(error) if adreno => {
                log::warn!("opencl: a general kernel takes the place of an Adreno one: {error}");
                self.build_widest(Variant { adreno: false, ..variant })
            }
            built => built,
        }
    }

    fn record(&mut self, launches: &[Launch<'_, Self>]) -> Result<Vec<Call>> {
        let call = |launch: &Launch<'_, Self>| {
            let Built { program, name, variant } = launch.built;
            // A matmul's buffers start with `run`, `x` and the three matrices.
            let images = if variant.adreno { &launch.buffers[1..5] } else { &[] };
            let arguments = Arguments { buffers: &launch.buffers, parameters: launch.parameters, images };
            Call::new(kernel_of(program, name)?, &arguments, variant.threads, launch.grid(variant.covered()))
        };
        launches.iter().map(call).collect()
    }

    fn replay(&mut self, recording: &mut Vec<Call>) -> Result<()> {
        recording.chunks(FLUSHED_LAUNCHES).try_for_each(|calls| {
            calls.iter().try_for_each(|call| self.queue.launch(call))?;
            self.queue.flush()
        })
    }
}
