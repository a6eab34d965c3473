//! The backend that a [`Device`] makes.

use std::collections::HashSet;
use std::ffi::CStr;
use std::str::FromStr;
use std::sync::Arc;

use tensor_ir::backend::{Backend, Frame};
use tensor_ir::{Bytes, DType, DeviceInfo, Error, Graph, Node, Result, TensorSpec};

use crate::built::Kernels;
use crate::format::Format;
use crate::run::Program;
use crate::self_check::{SelfCheck, Subject, Verdict};
use crate::tensor::{Layout, SPARE_BYTES, Splitting, Tensor};
use crate::{Device, Limits, Purpose, libraries, plan};

/// A [`Backend`] on a GPU: `tensor_ir::export_backend!(brisq_gpu::Gpu<MyDevice>)`.
pub struct Gpu<D: Device> {
    // Dropped before the device.
    kernels: Kernels<D>,
    device: D,
    self_check: SelfCheck,
    /// The device's, less each buffer's spare bytes.
    limits: Limits,
    splitting: Splitting,
    /// The types whose conversion the user has been told of.
    announced: HashSet<DType>,
}

impl<D: Device> Gpu<D> {
    fn layout(&self, spec: &TensorSpec) -> Result<Layout> {
        Layout::new(spec, self.splitting, |format| self.device.tile_rows(format))
    }
}

impl<D: Device> Backend for Gpu<D> {
    const NAME: &'static CStr = D::NAME;
    type Tensor = Tensor<D>;
    type Program = Program<D>;

    fn devices() -> Result<Vec<DeviceInfo>> {
        libraries::leave_out_current_folder();
        D::devices()
    }

    fn open(index: usize, options: &[(&str, &str)]) -> Result<Self> {
        let kernels = Kernels::new(option(options, "plain-kernels", "true or false")?.unwrap_or(false));
        let bytes = |name| option(options, name, "a number of bytes").map(|bytes| bytes.unwrap_or(usize::MAX));
        let (buffer_bytes, should) = (bytes("buffer-bytes")?, bytes("tensor-bytes")?);
        libraries::leave_out_current_folder();
        let (device, self_check) = SelfCheck::open::<D>(index, options)?;

        let mut limits = device.limits();
        let most = limits.buffer_bytes.min(buffer_bytes).min(u32::MAX as usize);
        limits.buffer_bytes = (most / 16 * 16).saturating_sub(SPARE_BYTES);
        let splitting = Splitting { must: limits.buffer_bytes, should };
        Ok(Self { kernels, device, self_check, limits, splitting, announced: HashSet::new() })
    }

    fn supports(&self, graph: &Graph, node: &Node) -> Result<()> {
        plan::supports(graph, node)?;
        for (_, spec) in graph.tensors().filter(|(value, _)| node.operands.contains(value)) {
            self.layout(&spec)?;
        }
        for subject in Subject::of(graph, node) {
            self.self_check.verdict(subject)?;
        }
        Ok(())
    }

    fn footprint(&self, spec: &TensorSpec) -> u64 {
        let Ok(layout) = self.layout(spec) else { return spec.ty().bytes() as u64 };
        layout.parts().map(|rows| self.limits.taken_by(layout.bytes(rows.len()) + SPARE_BYTES) as u64).sum()
    }

    fn upload(&mut self, spec: &TensorSpec, bytes: Bytes) -> Result<Tensor<D>> {
        let (layout, dtype) = (self.layout(spec)?, spec.ty().dtype);
        if let Some(planes) = layout.planes.filter(|_| Format::widens(dtype) && self.announced.insert(dtype)) {
            let (backend, bits) = (D::NAME.to_string_lossy(), planes.format.bits_per_weight());
            log::warn!("{backend}: {dtype} weights are converted without loss, and then take {bits:.1} bits each");
        }
        Tensor::upload(&mut self.device, layout, &bytes)
    }

    fn allocate(&mut self, spec: &TensorSpec) -> Result<Tensor<D>> {
        let layout = self.layout(spec)?;
        Tensor::allocate(&mut self.device, layout, Purpose::State)
    }

    fn read_row(&mut self, state: &Tensor<D>, row: usize, bytes: &mut [u8]) -> Result<()> {
        let (buffer, offset) = state.row(row)?;
        self.device.read(buffer, offset, bytes)
    }

    fn write_row(&mut self, state: &Tensor<D>, row: usize, bytes: &[u8]) -> Result<()> {
        let (buffer, offset) = state.row(row)?;
        self.device.write(buffer, offset, bytes)
    }

    fn compile(&mut self, graph: &Graph, tensors: &[Arc<Tensor<D>>]) -> Result<Program<D>> {
        for (_, node) in graph.nodes() {
            plan::supports(graph, node)?;
            for subject in Subject::of(graph, node) {
                if self.self_check.verdict(subject)? == Verdict::Plain {
                    self.kernels.keep_plain(subject);
                }
            }
        }
        Program::new(&mut self.device, &mut self.kernels, graph, tensors, self.limits)
    }

    fn run(&mut self, program: &mut Program<D>, frame: &mut Frame<'_>) -> Result<()> {
        program.run(&mut self.device, &mut self.kernels, frame)
    }
}

/// The last option of this name, if any. `expected` tells the user what it should be.
pub fn option<T: FromStr>(options: &[(&str, &str)], name: &str, expected: &str) -> Result<Option<T>> {
    let Some((_, text)) = options.iter().rfind(|option| option.0 == name) else { return Ok(None) };
    text.parse().map(Some).map_err(|_| Error::invalid(format!("the option {name} must be {expected}, not {text:?}")))
}
