//! The reference models on a device that lacks the composite ops.

use std::ffi::CStr;
use std::sync::Arc;

use brisq_conformance::Interpreter;
use tensor_ir::backend::{Backend, Frame};
use tensor_ir::{Bytes, DeviceInfo, Error, Graph, Node, Op, Plugin, Result, TensorSpec};

use crate::harness::{Answer, TOLERANCE, open, testdata};

/// The interpreter without them. It keeps `RoutingWeights`, since a device needs either that or `MixExperts`.
struct Minimal(Interpreter);

impl Backend for Minimal {
    const NAME: &'static CStr = c"minimal";
    type Tensor = <Interpreter as Backend>::Tensor;
    type Program = <Interpreter as Backend>::Program;

    fn devices() -> Result<Vec<DeviceInfo>> {
        Interpreter::devices()
    }

    fn open(index: usize, options: &[(&str, &str)]) -> Result<Self> {
        Interpreter::open(index, options).map(Self)
    }

    fn supports(&self, graph: &Graph, node: &Node) -> Result<()> {
        match node.op {
            Op::Gated(_) | Op::ClampedSwiglu(_) | Op::Rope(_) | Op::MixExperts(_) | Op::WeightedSum => {
                Err(Error::unsupported("it has no composite ops"))
            }
            _ => self.0.supports(graph, node),
        }
    }

    fn upload(&mut self, spec: &TensorSpec, bytes: Bytes) -> Result<Self::Tensor> {
        self.0.upload(spec, bytes)
    }

    fn allocate(&mut self, spec: &TensorSpec) -> Result<Self::Tensor> {
        self.0.allocate(spec)
    }

    fn read_row(&mut self, state: &Self::Tensor, row: usize, bytes: &mut [u8]) -> Result<()> {
        self.0.read_row(state, row, bytes)
    }

    fn write_row(&mut self, state: &Self::Tensor, row: usize, bytes: &[u8]) -> Result<()> {
        self.0.write_row(state, row, bytes)
    }

    fn compile(&mut self, graph: &Graph, tensors: &[Arc<Self::Tensor>]) -> Result<Self::Program> {
        for (_, node) in graph.nodes() {
            self.supports(graph, node)?;
        }
        self.0.compile(graph, tensors)
    }

    fn run(&mut self, program: &mut Self::Program, frame: &mut Frame<'_>) -> Result<()> {
        self.0.run(program, frame)
    }
}

#[test]
fn rewritten_models_match_transformers() {
    let device = Plugin::linked::<Minimal>().open(0, &[]).unwrap();
    // Between them these have both pairings of the rope, a partial rope, each gated activation, and experts.
    for model in ["llama", "qwen3moe", "qwen35moe", "gemma4", "gpt-oss"] {
        let answer = Answer::read(&testdata(&format!("{model}.logits.safetensors")));
        let error = answer.error_on(&device, &open(model), &[]);
        assert!(error < TOLERANCE, "{model} is off by {error}");
    }
}
