//! An open device, as brisq-gpu sees it.

use std::ffi::CStr;

use brisq_gpu::format::{Format, Planes, TILE_ROWS};
use brisq_gpu::kernel::Kernel;
use brisq_gpu::{Launch, Limits, Purpose};
use opencl3::program::Program;
use tensor_ir::{DeviceInfo, Error, Result};

use crate::compiler::Compiler;
use crate::discovery::{self, Found};
use crate::driver::{Arguments, Buffer, Call, Queue, kernel_of};
use crate::features;
use crate::settings::Settings;
use crate::sizes::{self, Sizes};
use crate::source::{FEWEST_THREADS, Variant, wanted_threads};
use crate::tiles::{ADRENO_TILE_ROWS, has_adreno_kernels, has_wide_cells, widen_cells};

pub(crate) struct Device {
    queue: Queue,
    compiler: Compiler,
    found: Found,
    settings: Settings,
    sizes: Sizes,
    features: Vec<&'static str>,
}

pub(crate) struct Built {
    program: Program,
    name: String,
    variant: Variant,
}

impl Device {
    fn is_adreno_format(&self, format: Format) -> bool {
        self.settings.adreno && has_adreno_kernels(format)
    }

    fn variant(&self, kernel: Kernel) -> Variant {
        let is_adreno_format = kernel.format().is_some_and(|format| self.is_adreno_format(format));
        Variant {
            kernel,
            adreno: is_adreno_format && !matches!(kernel, Kernel::Lookup(_)),
            tile_rows: if is_adreno_format { ADRENO_TILE_ROWS } else { TILE_ROWS },
            wide_cells: is_adreno_format && kernel.format().is_some_and(has_wide_cells),
            threads: wanted_threads(kernel, &self.sizes).min(self.settings.threads),
        }
    }

    /// Builds a variant with as many of its threads as the device lets it have.
    fn build_widest(&self, variant: Variant, features: &[&'static str]) -> Result<Built> {
        let source = variant.source(features, &self.sizes);
        match self.compiler.build(&self.queue, &source, variant.threads) {
            Err(error) if variant.threads > FEWEST_THREADS => {
                log::debug!("trying fewer threads: {error}");
                self.build_widest(Variant { threads: variant.threads / 2, ..variant }, features)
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
        let sizes = Sizes::from_env()?;
        let mut queue = Queue::new(found.device)?;
        let compiler = Compiler::new(&found);
        let features = features::choose(&mut queue, &compiler, &found, settings)?;
        let device = Self { queue, compiler, found, settings, sizes, features };
        log::debug!("opencl: {}", device.identity());
        Ok(device)
    }

    fn identity(&self) -> String {
        let Settings { adreno, threads, .. } = self.settings;
        let kernels = if adreno { "Adreno" } else { "general" };
        let Self { found, features, sizes, .. } = self;
        let identity = format!("{} ({kernels} kernels of up to {threads} threads, with {features:?})", found.identity);
        format!("{identity} {}", sizes.tuning).trim_end().into()
    }

    fn plainer_option(&self) -> Option<(&'static str, &'static str)> {
        if !self.features.is_empty() {
            return Some(("extensions", "false"));
        }
        self.settings.adreno.then_some(("kernels", "general"))
    }

    fn limits(&self) -> Limits {
        let (Found { buffer_bytes, image_bytes, compute_units, .. }, mut limits) = (&self.found, Limits::default());
        limits.buffer_bytes = *if self.settings.adreno { buffer_bytes.min(image_bytes) } else { buffer_bytes };
        limits.workgroups = self.sizes.get(sizes::ATTEND_WORKGROUPS) as usize * compute_units.min(&64);
        limits.prompt_queries = self.sizes.get(sizes::ATTEND_QUERIES) as usize;
        limits.gemv_rows = self.sizes.get(sizes::GEMV_ROWS) as usize;
        limits
    }

    fn tile_rows(&self, format: Format) -> usize {
        if self.is_adreno_format(format) { ADRENO_TILE_ROWS } else { TILE_ROWS }
    }

    fn rearrangement(&self, format: Format) -> Option<fn(&Planes, &mut [u8])> {
        (self.settings.adreno && has_wide_cells(format)).then_some(widen_cells)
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
        let variant = self.variant(kernel);
        match self.build_widest(variant, &self.features) {
            // The general kernels read the Adreno kernels' tiles too.
            Err(error) if variant.adreno => {
                log::warn!("opencl: a general kernel takes the place of an Adreno one: {error}");
                self.build_widest(Variant { adreno: false, ..variant }, &self.features)
            }
            built => built,
        }
    }

    fn build_plain(&mut self, kernel: Kernel) -> Result<Built> {
        self.build_widest(Variant { adreno: false, ..self.variant(kernel) }, &[])
    }

    fn record(&mut self, launches: &[Launch<'_, Self>]) -> Result<Vec<Call>> {
        let call = |launch: &Launch<'_, Self>| {
            let Built { program, name, variant } = launch.built;
            // A matmul's buffers start with `run`, `x` and the three matrices.
            let images = if variant.adreno { &launch.buffers[1..5] } else { &[] };
            let arguments = Arguments { buffers: &launch.buffers, parameters: launch.parameters, images };
            Call::new(kernel_of(program, name)?, &arguments, variant.threads, launch.grid(variant.covered(&self.sizes)))
        };
        launches.iter().map(call).collect()
    }

    fn replay(&mut self, recording: &mut Vec<Call>) -> Result<()> {
        let together = self.sizes.get(sizes::FLUSH_LAUNCHES) as usize;
        recording.chunks(together).try_for_each(|calls| self.queue.start(calls))
    }
}
