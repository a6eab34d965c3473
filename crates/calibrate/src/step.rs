//! One stage, compiled with one model's matrices, which takes a sequence's stream a stage further.

use std::collections::BTreeMap;

use brisq_formats::Tensor;
use brisq_models::ModelGraph;
use tensor_ir::{DType, Device, Graph, Op, PAGE_TOKENS, Program, Value};

use crate::error::Result;
use crate::stages::Stage;
use crate::stream::{self, Stream};

pub(crate) struct Step<'a> {
    model: &'a ModelGraph,
    stage: &'a Stage,
    program: Program,
    /// This graph's value for each of the model's.
    locals: BTreeMap<Value, Value>,
    recurrent_states: Vec<tensor_ir::Tensor>,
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
        let (whole, mut graph) = (&model.graph, Graph::new());
        whole.symbols().iter().try_for_each(|symbol| graph.symbol(symbol.bound()).map(drop))?;
        let (mut locals, mut weights, mut recurrent) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        for &value in &stage.nodes {
            let node = whole.node(value);
            for &operand in &node.operands {
                if locals.contains_key(&operand) {
                    continue;
                }
                let ty = whole.ty(operand);
                let local = match whole.node(operand).op {
                    Op::Weight => {
                        let tensor = weight(operand)?;
                        let local = graph.weight(tensor.dtype(), ty.rows.bound(), ty.cols)?;
                        weights.insert(local, tensor);
                        local
                    }
                    Op::State => graph.state(ty.dtype, ty.rows.bound(), ty.cols)?,
                    _ => graph.input(ty.dtype, ty.rows, ty.cols)?,
                };
                recurrent
                    .extend(model.recurrent.iter().filter(|layers| layers.states.contains(&operand)).map(|_| local));
                locals.insert(operand, local);
            }
            let operands: Vec<Value> = node.operands.iter().map(|operand| locals[operand]).collect();
            let local = graph.add(node.op, &operands)?;
            locals.insert(value, local);
            if stage.kept.contains(&value) || watched == Some(value) {
                graph.output(local)?;
            }
        }

        let (mut tensors, mut recurrent_states) = (Vec::new(), Vec::new());
        for (local, spec) in graph.tensors() {
            let tensor = match weights.remove(&local) {
                Some(weight) => device.upload(&spec, weight.data()?)?,
                None => device.allocate(&spec)?,
            };
            recurrent_states.extend(recurrent.contains(&local).then(|| tensor.clone()));
            tensors.push(tensor);
        }
        Ok(Self { model, stage, program: device.compile(&graph, &tensors)?, locals, recurrent_states })
    }

    /// Runs the stage on `tokens`, and gives the stream after it.
    pub(crate) fn run(&mut self, tokens: &[u32], before: &Stream) -> Result<Stream> {
        let graph = &self.model.graph;
        graph.symbols().iter().try_for_each(|&symbol| self.program.set(symbol, symbol.bound()))?;
        for state in &self.recurrent_states {
            state.write_row(0, &vec![0; state.spec().ty().row_bytes()])?;
        }
        for (&value, &local) in &self.locals {
            let ty = graph.ty(value);
            match before.get(&value) {
                Some(ids) if ty.dtype == DType::I32 => {
                    self.program.input(local)?.copy_from_slice(&stream::unpack_ids(ids));
                }
                Some(values) => self.program.input(local)?.copy_from_slice(&stream::unpack(values, ty.cols)),
                None if graph.node(value).op == Op::Input => {
                    fill(self.model, value, tokens, self.program.input(local)?)
                }
                None => {}
            }
        }
        self.program.run()?;

        let after = |&value: &Value| {
            let ty = graph.ty(value);
            let bytes = match before.get(&value) {
                Some(bytes) => bytes.clone(),
                None if ty.dtype == DType::I32 => stream::pack_ids(self.program.output(self.locals[&value])?),
                None => stream::pack(self.program.output(self.locals[&value])?, ty.cols),
            };
            Ok((value, bytes))
        };
        self.stage.kept.iter().map(after).collect()
    }

    pub(crate) fn watched(&self, value: Value) -> Result<&[f32]> {
        Ok(self.program.output(self.locals[&value])?)
    }
}

/// The bounds of a graph that runs one whole sequence, and gives every token its logits.
pub(crate) fn limits(tokens: usize, kv_groups: usize) -> brisq_models::Limits {
    let mut limits = brisq_models::Limits::default();
    (limits.tokens, limits.outputs, limits.context) = (tokens, tokens, tokens);
    limits.page_list = tokens.div_ceil(PAGE_TOKENS);
    limits.pages = vec![limits.page_list; kv_groups];
    limits
}

/// One of the model's own inputs, for a sequence that lies in order in the pools and has the first recurrent state.
fn fill(model: &ModelGraph, input: Value, tokens: &[u32], words: &mut [u32]) {
    let spanned = model.kv_groups.iter().find(|group| input == group.spans || Some(input) == group.output_spans);
    if let Some(group) = spanned {
        let window = group.window.unwrap_or(tokens.len()) as u32;
        words
            .as_chunks_mut()
            .0
            .iter_mut()
            .zip(1_u32..)
            .for_each(|(span, end)| *span = [0, end.saturating_sub(window), end]);
    } else if input == model.token_ids {
        words.copy_from_slice(tokens);
    } else if model.recurrent.as_ref().is_none_or(|recurrent| input != recurrent.rows) {
        // Positions, slots, pages and output rows all count up.
        words.iter_mut().zip(0..).for_each(|(word, number)| *word = number);
    }
}
