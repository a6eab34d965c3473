//! The [`Backend`] trait, on CANN.

use std::ffi::CStr;
use std::sync::Arc;

use tensor_ir::backend::{Backend, Frame};
use tensor_ir::{Bytes, DType, DeviceInfo, DeviceKind, Error, Graph, Node, Result, TensorSpec};

use crate::acl::{Buffer, Cann, Context};
use crate::chip::{Chip, Target};
use crate::lower;
use crate::run::{Program, Runner};
use crate::view::Element;
use crate::weights::{Layout, Tensor};

/// The most that is kept back from a model, for operators' workspaces and attention's copies.
const RESERVED_BYTES: usize = 2 << 30;
/// Small whole decoders, with each form of weight.
const SELF_CHECK: [&str; 4] = ["model/dense/F16", "model/dense/Q8_0", "model/dense/Q4_0", "model/dense/Q2_0"];
const SELF_CHECK_ADVICE: &str = "Source CANN's set_env.sh and pass the backend option self-check=true, or try the \
                                 options graphs=false, fused=false and quantized=false";

pub(crate) struct Ascend {
    context: Arc<Context>,
    target: Target,
    runner: Runner,
    /// The types that the user has been told are held as F16.
    converted: Vec<DType>,
}

impl Backend for Ascend {
    const NAME: &'static CStr = c"ascend";
    type Tensor = Tensor;
    type Program = Program;

    fn devices() -> Result<Vec<DeviceInfo>> {
        let cann = Cann::get()?;
        let memories = Vec::from_iter((0..cann.devices).map(|index| Context::open(cann, index)?.memory()));
        if memories.iter().all(Result::is_err) {
            memories[0].clone()?;
        }
        let describe = |memory: Result<(usize, usize)>| {
            let (free, total) =
                memory.inspect_err(|error| log::warn!("an NPU can't be opened: {error}")).unwrap_or_default();
            let mut info = DeviceInfo::new(&cann.name, DeviceKind::Npu);
            (info.memory, info.free_memory) = (total as u64, (free - RESERVED_BYTES.min(free / 4)) as u64);
            info
        };
        Ok(memories.into_iter().map(describe).collect())
    }

    fn open(index: usize, options: &[(&str, &str)]) -> Result<Self> {
        let switch = |name| brisq_gpu::option::<bool>(options, name, "true or false");
        let is_on = |name| switch(name).map(|given| given.unwrap_or(true));
        let cann = Cann::get()?;
        let fuses = is_on("fused")? && cann.chip == Chip::Ascend910B;
        let target = Target { chip: cann.chip, fuses, keeps_quantized: is_on("quantized")? };
        let (context, captures) = (Context::open(cann, index)?, is_on("graphs")?);
        let asked = switch("self-check")?;
        if asked.unwrap_or(true) {
            let identity = format!("{} with {}, {target:?}, graphs: {captures}", cann.name, cann.description);
            brisq_gpu::check_once(crate::plugin(), index, options, &identity, &SELF_CHECK, asked.is_some())
                .map_err(|error| Error::new(error.kind(), format!("{error}. {SELF_CHECK_ADVICE}")))?;
        }
        log::info!("ascend: {} with {}", cann.name, cann.description);
        Ok(Self { runner: Runner::new(&context, captures)?, context, target, converted: Vec::new() })
    }

    fn supports(&self, graph: &Graph, node: &Node) -> Result<()> {
        lower::supports(graph, node)
    }

    fn footprint(&self, spec: &TensorSpec) -> u64 {
        Buffer::footprint(Layout::new(self.target, spec).bytes()) as u64
    }

    fn upload(&mut self, spec: &TensorSpec, bytes: Bytes) -> Result<Tensor> {
        let (tensor, dtype) = (Tensor::upload(&self.context, self.target, spec, &bytes)?, spec.ty().dtype);
        if dtype.is_quantized() && tensor.layout.element == Element::F16 && !self.converted.contains(&dtype) {
            let growth = (2 * dtype.block_len()) as f32 / dtype.block_bytes() as f32;
            log::warn!("the NPU holds {dtype} weights as F16, in {growth:.1} times the memory; Q4_0 and Q8_0 suit it");
            self.converted.push(dtype);
        }
        Ok(tensor)
    }

    fn allocate(&mut self, spec: &TensorSpec) -> Result<Tensor> {
        Tensor::zeros(&self.context, self.target, spec)
    }

    fn read_row(&mut self, state: &Tensor, row: usize, bytes: &mut [u8]) -> Result<()> {
        state.buffer.read(row * state.row_bytes, bytes)
    }

    fn write_row(&mut self, state: &Tensor, row: usize, bytes: &[u8]) -> Result<()> {
        state.buffer.write(row * state.row_bytes, bytes)
    }

    fn compile(&mut self, graph: &Graph, tensors: &[Arc<Tensor>]) -> Result<Program> {
        graph.nodes().try_for_each(|(_, node)| self.supports(graph, node))?;
        Program::new(self.target, graph, tensors, &self.runner)
    }

    fn run(&mut self, program: &mut Program, frame: &mut Frame<'_>) -> Result<()> {
        program.run(frame)
    }
}
