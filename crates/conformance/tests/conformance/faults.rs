//! Backends that are the interpreter with one thing changed.

use std::ffi::CStr;
use std::sync::Arc;

use brisq_conformance::Interpreter;
use tensor_ir::backend::{Backend, Frame};
use tensor_ir::{Bytes, DType, Device, DeviceInfo, DeviceKind, Error, Graph, Node, Op, Plugin, Result, TensorSpec};

type Tensor = <Interpreter as Backend>::Tensor;

/// What is changed. The default changes nothing.
#[derive(Clone, Copy, Default)]
pub(crate) struct Fault {
    /// Replaces an op.
    pub(crate) op: Option<fn(Op) -> Op>,
    /// Damages a weight.
    pub(crate) weight: Option<fn(&mut [u8])>,
    /// Changes the first output, given the run's tokens.
    pub(crate) output: Option<fn(&mut [f32], usize)>,
    /// Replaces a run's result.
    pub(crate) result: Option<fn(Result<()>) -> Result<()>>,
    /// Rounds the input of a lone matmul: this many values share a scale, and the largest becomes this integer.
    pub(crate) rounding: Option<(usize, f32)>,
    pub(crate) is_npu: bool,
    pub(crate) drops_written_rows: bool,
    /// The names of the ops that it lacks.
    pub(crate) declines: &'static [&'static str],
}

thread_local! {
    static NEXT: std::cell::Cell<Fault> = std::cell::Cell::default();
}

impl Fault {
    pub(crate) fn device(self) -> Device {
        NEXT.set(self);
        Plugin::linked::<Faulty>().open(0, &[]).unwrap()
    }
}

struct Faulty {
    fault: Fault,
    inner: Interpreter,
    last_weight: (DType, Vec<u8>),
}

impl Backend for Faulty {
    const NAME: &'static CStr = c"faulty";
    type Tensor = Tensor;
    type Program = (<Interpreter as Backend>::Program, Graph);

    fn devices() -> Result<Vec<DeviceInfo>> {
        if NEXT.get().is_npu { Ok(vec![DeviceInfo::new("NPU", DeviceKind::Npu)]) } else { Interpreter::devices() }
    }

    fn open(index: usize, options: &[(&str, &str)]) -> Result<Self> {
        Ok(Self { fault: NEXT.get(), inner: Interpreter::open(index, options)?, last_weight: (DType::F32, Vec::new()) })
    }

    fn supports(&self, _: &Graph, node: &Node) -> Result<()> {
        if self.fault.declines.contains(&node.op.name()) { Err(Error::unsupported("no such kernel")) } else { Ok(()) }
    }

    fn upload(&mut self, spec: &TensorSpec, bytes: Bytes) -> Result<Tensor> {
        let mut bytes = bytes.to_vec();
        self.fault.weight.inspect(|damage| damage(&mut bytes));
        self.last_weight = (spec.ty().dtype, bytes.clone());
        self.inner.upload(spec, bytes.into())
    }

    fn allocate(&mut self, spec: &TensorSpec) -> Result<Tensor> {
        self.inner.allocate(spec)
    }

    fn read_row(&mut self, state: &Tensor, row: usize, bytes: &mut [u8]) -> Result<()> {
        self.inner.read_row(state, row, bytes)
    }

    fn write_row(&mut self, state: &Tensor, row: usize, bytes: &[u8]) -> Result<()> {
        if self.fault.drops_written_rows { Ok(()) } else { self.inner.write_row(state, row, bytes) }
    }

    fn compile(&mut self, graph: &Graph, tensors: &[Arc<Tensor>]) -> Result<Self::Program> {
        graph.nodes().try_for_each(|(_, node)| self.supports(graph, node))?;
        let graph = rewrite(graph, self.fault.op.unwrap_or(|op| op))?;
        Ok((self.inner.compile(&graph, tensors)?, graph))
    }

    fn run(&mut self, (program, graph): &mut Self::Program, frame: &mut Frame<'_>) -> Result<()> {
        let result = self.inner.run(program, frame);
        let tokens = frame.rows(graph.symbols()[0].into());
        if let (Some(rounding), 3, 1..) = (self.fault.rounding, graph.nodes().len(), tokens) {
            rounded_matmul(&self.last_weight, rounding, tokens, frame);
        }
        self.fault.output.inspect(|change| change(frame.output(0), tokens));
        self.fault.result.unwrap_or(|result| result)(result)
    }
}

fn rewrite(graph: &Graph, change: fn(Op) -> Op) -> Result<Graph> {
    let mut copy = Graph::new();
    for symbol in graph.symbols() {
        copy.symbol(symbol.bound())?;
    }
    for (_, Node { op, operands, ty, .. }) in graph.nodes() {
        match op {
            Op::Input => copy.input(ty.dtype, ty.rows, ty.cols),
            Op::Weight => copy.weight(ty.dtype, ty.rows.bound(), ty.cols),
            Op::State => copy.state(ty.dtype, ty.rows.bound(), ty.cols),
            _ => copy.add(change(*op), operands),
        }?;
    }
    graph.outputs().iter().try_for_each(|&value| copy.output(value))?;
    Ok(copy)
}

fn rounded_matmul(
    (dtype, bytes): &(DType, Vec<u8>),
    (group, levels): (usize, f32),
    tokens: usize,
    frame: &mut Frame<'_>,
) {
    let weights = brisq_quant::decode_to_vec(*dtype, bytes).unwrap();
    let mut x = frame.input::<f32>(0).to_vec();
    let cols = x.len() / tokens;
    for group in x.chunks_mut(cols).flat_map(|row| row.chunks_mut(group)) {
        let step = group.iter().fold(f32::MIN_POSITIVE, |step, x| step.max(x.abs() / levels));
        group.iter_mut().for_each(|x| *x = (*x / step).round() * step);
    }
    let dot = |x: &[f32], row: &[f32]| x.iter().zip(row).map(|(x, w)| x * w).sum::<f32>();
    let products: Vec<f32> = x.chunks(cols).flat_map(|x| weights.chunks(cols).map(|row| dot(x, row))).collect();
    frame.output(0).copy_from_slice(&products);
}
