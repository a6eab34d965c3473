//! One open device.

use std::collections::HashSet;
use std::ffi::CStr;
use std::sync::{Arc, Weak};

use brisq_gpu::{KernelCache, option};
use tensor_ir::backend::{Backend, Frame};
use tensor_ir::{Bytes, DType, DeviceInfo, Error, Graph, Node, Result, TensorSpec, Usage};

use crate::compiler::Compiler;
use crate::devices::{self, Family};
use crate::ffi::Core;
use crate::layout::Layout;
use crate::pool::Pool;
use crate::run::Program;
use crate::settings::Settings;
use crate::store::Store;
use crate::translate;
use crate::weight::{Matrix, Weight};

/// Small decoders, with bounds that leave room for a device that computes in F16.
const SELF_CHECK: [&str; 3] = ["model/dense/Q8_0", "model/dense/Q4_0", "model/dense/Q1_0"];

pub(crate) struct OpenVino {
    compiler: Arc<Compiler>,
    settings: Settings,
    /// The file that this device's matrices and programs share, for as long as there are any.
    store: Weak<Store>,
    /// The types whose widening the user has been told of.
    announced: HashSet<DType>,
}

pub(crate) enum Tensor {
    Weight(Weight),
    Pool(Pool),
}

impl Tensor {
    pub(crate) fn weight(&self) -> Result<&Weight> {
        if let Self::Weight(weight) = self { Ok(weight) } else { Err(Error::invalid("a state is no weight")) }
    }

    pub(crate) fn pool(&self) -> Result<&Pool> {
        if let Self::Pool(pool) = self { Ok(pool) } else { Err(Error::invalid("a weight is no state")) }
    }
}

impl OpenVino {
    fn store(&mut self) -> Result<Arc<Store>> {
        let store = self.store.upgrade().map_or_else(|| Store::new(kernel_cache().folder()).map(Arc::new), Ok)?;
        self.store = Arc::downgrade(&store);
        Ok(store)
    }

    fn layout(&self, spec: &TensorSpec) -> Result<Layout> {
        Layout::new(spec.ty().dtype, self.settings.weight_bits)
    }
}

impl Backend for OpenVino {
    const NAME: &'static CStr = c"openvino";
    type Tensor = Tensor;
    type Program = Program;

    fn devices() -> Result<Vec<DeviceInfo>> {
        Ok(devices::all()?.iter().map(|device| device.info.clone()).collect())
    }

    fn open(index: usize, options: &[(&str, &str)]) -> Result<Self> {
        let device = devices::all()?.get(index).ok_or_else(|| Error::invalid(format!("there is no device {index}")))?;
        let core = Core::new()?;
        let settings = Settings::new(device.family, core.release(), options)?;
        let identity = format!("{}, release {}, with {settings}", device.info.name, core.build());
        log::info!("openvino: {identity}");
        let compiler = Arc::new(Compiler::new(core, &device.id, &settings, kernel_cache().folder())?);

        let asked = option(options, "self-check", "true or false")?;
        if asked.unwrap_or(device.family != Family::Cpu) {
            brisq_gpu::check_once(crate::plugin(), index, options, &identity, &SELF_CHECK, asked.is_some())?;
        }
        Ok(Self { compiler, settings, store: Weak::new(), announced: HashSet::new() })
    }

    fn supports(&self, graph: &Graph, node: &Node) -> Result<()> {
        translate::supports(graph, node)
    }

    fn footprint(&self, spec: &TensorSpec) -> u64 {
        let ty = spec.ty();
        match (spec.usage(), self.layout(spec)) {
            (Usage::Matrices(_), Ok(layout)) => {
                layout.bytes(ty.rows.bound() * ty.cols) as u64 * self.settings.shapes.most_models() as u64
            }
            _ => ty.bytes() as u64,
        }
    }

    fn upload(&mut self, spec: &TensorSpec, bytes: Bytes) -> Result<Tensor> {
        let ty = spec.ty();
        if spec.usage() == Usage::Plain {
            return Ok(Tensor::Weight(Weight::Plain(ty, bytes)));
        }
        let layout = self.layout(spec)?;
        let held = layout.bytes(ty.rows.bound() * ty.cols);
        if held > bytes.len() + bytes.len() / 4 && self.announced.insert(ty.dtype) {
            let bits = layout.bytes(256) as f64 / 32.0;
            log::warn!("openvino: {} weights are widened, and then take {bits:.1} bits each", ty.dtype);
        }
        Ok(Tensor::Weight(Weight::Matrix(Matrix::new(ty, layout, &bytes, self.store()?)?)))
    }

    fn allocate(&mut self, spec: &TensorSpec) -> Result<Tensor> {
        Pool::new(spec.ty(), &self.compiler).map(Tensor::Pool)
    }

    fn read_row(&mut self, state: &Tensor, row: usize, bytes: &mut [u8]) -> Result<()> {
        state.pool()?.read_page(row, bytes)
    }

    fn write_row(&mut self, state: &Tensor, row: usize, bytes: &[u8]) -> Result<()> {
        state.pool()?.write_page(row, bytes)
    }

    fn compile(&mut self, graph: &Graph, tensors: &[Arc<Tensor>]) -> Result<Program> {
        let store = self.store()?;
        Program::new(&self.compiler, self.settings.shapes, translate::translate(graph, tensors)?, store)
    }

    fn run(&mut self, program: &mut Program, frame: &mut Frame<'_>) -> Result<()> {
        program.run(&self.compiler, frame)
    }
}

fn kernel_cache() -> KernelCache {
    KernelCache::new(&OpenVino::NAME.to_string_lossy())
}
