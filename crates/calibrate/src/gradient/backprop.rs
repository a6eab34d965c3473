//! Both passes of a whole model. The forward pass records what the backward pass reads.
//!
//! A large model's record wouldn't fit in memory. It is cut into segments, and each but the last runs again just before
//! its backward pass, from the values that it started with. This is gradient checkpointing.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use brisq_formats::Tensor;
use brisq_models::ModelGraph;
use tensor_ir::{Device, Op, Value};

use super::{Backward, Transposes};
use crate::error::Result;
use crate::stages::{self, Stage};

/// The most that one segment records.
const SEGMENT_BYTES: usize = 2_500_000_000;

/// Gives the tensor for each of a graph's weights.
pub(crate) type Weights<'a> = &'a dyn Fn(Value) -> Result<Tensor>;

/// Values of one sequence, as the bits of floats or as ids.
#[derive(Clone, Default)]
pub(crate) struct Tape(pub(super) HashMap<Value, Vec<u32>>);

impl Tape {
    pub(crate) fn floats(&self, value: Value) -> &[f32] {
        bytemuck::cast_slice(self.ids(value))
    }

    pub(super) fn ids(&self, value: Value) -> &[u32] {
        &self.0[&value]
    }
}

/// Only one stage's weights are in memory at a time.
pub(crate) struct Backprop<'a> {
    model: &'a ModelGraph,
    stages: Vec<Stage>,
    recorded: BTreeSet<Value>,
    backward: Backward<'a>,
    pub(super) segment_bytes: usize,
}

impl<'a> Backprop<'a> {
    /// The tape will also hold the values that are `watched`.
    pub(crate) fn new(device: &'a Device, model: &'a ModelGraph, watched: impl Iterator<Item = Value>) -> Self {
        let mut windows = HashMap::new();
        for group in &model.kv_groups {
            if let Some(window) = group.window {
                windows.extend(group.pools.iter().map(|&pool| (pool, window)));
            }
        }
        let backward = Backward::new(device, &model.graph, model.tokens.bound(), windows);
        let mut recorded = backward.needs();
        recorded.extend(watched);
        let stages = stages::split(&model.graph, |_| true, Some(model.main_output));
        Self { model, stages, recorded, backward, segment_bytes: SEGMENT_BYTES }
    }

    pub(crate) fn logits(&self, tokens: &[u32], weights: Weights<'_>) -> Result<Vec<f32>> {
        let tape = self.forward(0..self.stages.len(), tokens, weights, Tape::default(), &BTreeSet::new())?;
        Ok(tape.floats(self.model.main_output).to_vec())
    }

    /// `loss` turns the logits into the gradient by them. `visit` then sees the gradient of each value, and may change it.
    /// Its tape holds that value and its operands, if they are watched.
    pub(crate) fn run(
        &self,
        tokens: &[u32],
        weights: Weights<'_>,
        transposes: Transposes<'_>,
        loss: impl FnOnce(&[f32]) -> Result<Vec<f32>>,
        mut visit: impl FnMut(&Tape, Value, &mut [f32]),
    ) -> Result<()> {
        let mut segments = self.segments();
        let mut checkpoints = Vec::new();
        let mut tape = Tape::default();
        let last = segments.pop().unwrap_or_default();
        for segment in &segments {
            checkpoints.push(tape.clone());
            tape = self.forward(segment.clone(), tokens, weights, tape, &BTreeSet::new())?;
        }
        let tape = self.forward(last.clone(), tokens, weights, tape, &self.recorded)?;

        let logits = self.model.main_output;
        let mut gradients = HashMap::from([(logits, loss(tape.floats(logits))?)]);
        let mut go_back = |segment: Range<usize>, tape: Tape| {
            let nodes = Vec::from_iter(self.stages[segment].iter().flat_map(|stage| &stage.nodes).copied());
            self.backward
                .run(&nodes, &tape, &mut gradients, transposes, |value, gradient| visit(&tape, value, gradient))
        };
        go_back(last, tape)?;
        for (segment, checkpoint) in segments.into_iter().zip(checkpoints).rev() {
            go_back(segment.clone(), self.forward(segment, tokens, weights, checkpoint, &self.recorded)?)?;
        }
        Ok(())
    }

    /// Runs of stages. The last is the one that is full, since it alone runs only once.
    fn segments(&self) -> Vec<Range<usize>> {
        let mut segments: Vec<Range<usize>> = Vec::new();
        let mut room = 0;
        for (index, stage) in self.stages.iter().enumerate().rev() {
            let recorded = stage.nodes.iter().filter(|value| self.recorded.contains(value));
            let bytes: usize = recorded.map(|&value| self.model.graph.ty(value).bytes()).sum();
            match segments.last_mut() {
                Some(segment) if bytes <= room => segment.start = index,
                _ => {
                    segments.push(index..index + 1);
                    room = self.segment_bytes;
                }
            }
            room = room.saturating_sub(bytes);
        }
        segments.reverse();
        segments
    }

    /// Takes a tape through some stages. It keeps what later stages read, and what is to be `recorded`.
    fn forward(
        &self,
        stages: Range<usize>,
        tokens: &[u32],
        weights: Weights<'_>,
        Tape(mut values): Tape,
        recorded: &BTreeSet<Value>,
    ) -> Result<Tape> {
        let graph = &self.model.graph;
        let device = self.backward.device;
        for stage in &self.stages[stages] {
            let is_kept = |value: &Value| recorded.contains(value) || stage.kept.contains(value);
            let outputs = stage.nodes.iter().copied().filter(is_kept);
            let mut compiled =
                brisq_runtime::Stage::compile(device, self.model, &stage.nodes, outputs.clone(), weights)?;
            compiled.start(tokens)?;
            for value in compiled.earlier_values() {
                compiled.input(value)?.copy_from_slice(&values[&value]);
            }
            compiled.run()?;

            for value in outputs {
                values.insert(value, compiled.output(value)?.to_vec());
            }
            let operands = stage.nodes.iter().flat_map(|&value| &graph.node(value).operands);
            for &operand in operands.filter(|operand| recorded.contains(operand)) {
                let words = match graph.node(operand).op {
                    Op::Input => compiled.input(operand)?.to_vec(),
                    Op::Weight => {
                        let tensor = weights(operand)?;
                        bytemuck::cast_vec(brisq_quant::decode_to_vec(tensor.dtype(), &tensor.data()?)?)
                    }
                    _ => continue,
                };
                values.insert(operand, words);
            }
            values.retain(|value, _| is_kept(value));
        }
        Ok(Tape(values))
    }
}
