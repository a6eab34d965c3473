//! A whole backend plugin in one page. It runs F32 matmuls and sums, and declines every other op.

use std::ffi::CStr;
use std::sync::Arc;

use tensor_ir::backend::{Backend, Frame};
use tensor_ir::{Bytes, DType, DeviceInfo, DeviceKind, Error, Graph, Node, Op, Result, TensorSpec};

// A backend crate leaves out `always`, and exports its symbol only under its `plugin` feature.
tensor_ir::export_backend!(always Small);

struct Small;

struct Program {
    graph: Graph,
    /// The numbers of each node.
    values: Vec<Vec<f32>>,
}

fn no_states<T>() -> Result<T> {
    Err(Error::unsupported("this backend has no states"))
}

impl Backend for Small {
    const NAME: &'static CStr = c"small";
    type Tensor = Vec<f32>;
    type Program = Program;

    fn devices() -> Result<Vec<DeviceInfo>> {
        Ok(vec![DeviceInfo::new("plain loops", DeviceKind::Software)])
    }

    fn open(_index: usize, _options: &[(&str, &str)]) -> Result<Self> {
        Ok(Self)
    }

    fn supports(&self, graph: &Graph, node: &Node) -> Result<()> {
        let all_f32 = node.operands.iter().all(|&operand| graph.ty(operand).dtype == DType::F32);
        match node.op {
            Op::MatMul | Op::Add if all_f32 => Ok(()),
            _ => Err(Error::unsupported("it has only F32 matmuls and sums")),
        }
    }

    fn upload(&mut self, _spec: &TensorSpec, bytes: Bytes) -> Result<Vec<f32>> {
        Ok(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
    }

    fn allocate(&mut self, _spec: &TensorSpec) -> Result<Vec<f32>> {
        no_states()
    }

    fn read_row(&mut self, _state: &Vec<f32>, _row: usize, _bytes: &mut [u8]) -> Result<()> {
        no_states()
    }

    fn write_row(&mut self, _state: &Vec<f32>, _row: usize, _bytes: &[u8]) -> Result<()> {
        no_states()
    }

    fn compile(&mut self, graph: &Graph, tensors: &[Arc<Vec<f32>>]) -> Result<Program> {
        let mut computed = graph.nodes().filter(|(_, node)| !node.operands.is_empty());
        computed.try_for_each(|(_, node)| self.supports(graph, node))?;
        let mut values = vec![Vec::new(); graph.nodes().len()];
        for ((value, _), tensor) in graph.tensors().zip(tensors) {
            values[value.index()] = tensor.to_vec();
        }
        Ok(Program { graph: graph.clone(), values })
    }

    fn run(&mut self, Program { graph, values }: &mut Program, frame: &mut Frame<'_>) -> Result<()> {
        for (index, input) in graph.inputs().enumerate() {
            values[input.index()] = frame.input(index).to_vec();
        }
        for (value, node) in graph.nodes() {
            let [a, b] = node.operands[..] else { continue };
            let [a, b] = [a, b].map(|operand| values[operand.index()].chunks(graph.ty(operand).cols));
            values[value.index()] = match node.op {
                Op::MatMul => {
                    a.flat_map(|x| b.clone().map(|row| x.iter().zip(row).map(|(x, w)| x * w).sum())).collect()
                }
                _ => {
                    a.zip(b.cycle()).flat_map(|(a, b)| (0..a.len()).map(|i| a[i] + b[i * b.len() / a.len()])).collect()
                }
            };
        }
        for (index, output) in graph.outputs().iter().enumerate() {
            frame.output(index).copy_from_slice(&values[output.index()]);
        }
        Ok(())
    }
}
