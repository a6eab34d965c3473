//! One stage, compiled with one model's matrices, which takes a sequence's stream a stage further.

use brisq_formats::Tensor;
use brisq_models::ModelGraph;
use tensor_ir::{DType, Device, PAGE_TOKENS, Value};

use crate::error::Result;
use crate::stages::Stage;
use crate::stream::{self, Stream};

pub(crate) struct Step<'a> {
    model: &'a ModelGraph,
    stage: &'a Stage,
    compiled: brisq_runtime::Stage<'a>,
}

impl<'a> Step<'a> {
    /// `weight` gives each weight's tensor. `watched` is a node whose result [`Step::watched`] is to show.
    pub(crate) fn new(
        device: &Device,
        model: &'a ModelGraph,
        stage: &'a Stage,
        watched: Option<Value>,
        weight: impl Fn(Value) -> Result<Tensor>,
    ) -> Result<Self> {
        let outputs =
            stage.nodes.iter().copied().filter(|&value| stage.kept.contains(&value) || watched == Some(value));
        let compiled = brisq_runtime::Stage::compile(device, model, &stage.nodes, outputs, weight)?;
        Ok(Self { model, stage, compiled })
    }

    /// Runs the stage on `tokens`, and gives the stream after it.
    pub(crate) fn run(&mut self, tokens: &[u32], before: &Stream) -> Result<Stream> {
        let graph = &self.model.graph;
        self.compiled.start(tokens)?;
        for value in self.compiled.earlier_values() {
            let ty = graph.ty(value);
            if ty.dtype == DType::I32 {
                self.compiled.input(value)?.copy_from_slice(&stream::unpack_ids(&before[&value]));
            } else {
                self.compiled.input(value)?.copy_from_slice(&stream::unpack(&before[&value], ty.cols));
            }
        }
        self.compiled.run()?;

        let mut after = Stream::new();
        for &value in &self.stage.kept {
            let ty = graph.ty(value);
            let bytes = match before.get(&value) {
                Some(bytes) => bytes.clone(),
                None if ty.dtype == DType::I32 => stream::pack_ids(self.compiled.output(value)?),
                None => stream::pack(self.compiled.output(value)?, ty.cols),
            };
            after.insert(value, bytes);
        }
        Ok(after)
    }

    pub(crate) fn watched(&self, value: Value) -> Result<&[f32]> {
        Ok(self.compiled.output(value)?)
    }
}

/// The bounds of a graph that runs one whole sequence, and gives every token its logits.
pub(crate) fn graph_options(tokens: usize, kv_groups: usize) -> brisq_models::GraphOptions {
    let mut options = brisq_models::GraphOptions::default();
    options.tokens = tokens;
    options.outputs = tokens;
    options.context = tokens;
    options.page_list = tokens.div_ceil(PAGE_TOKENS);
    options.pages = vec![options.page_list; kv_groups];
    options
}
