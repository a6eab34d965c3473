//! Tunes a factor on each row of the rounded matrices, and on each weight of the norms, so that the whole model predicts
//! as the float one does. The codes stay as they are. EfficientQAT (Chen et al., 2024) ends with a step of this kind.

mod factors;
mod teacher;

use std::collections::BTreeMap;
use std::ops::Range;

use brisq_formats::{Source, Tensor};
use tensor_ir::{DType, Op, Value};

use self::factors::Factors;
use self::teacher::Teacher;
use crate::error::Result;
use crate::gradient::{Backprop, Tape};
use crate::job::Job;
use crate::rows::rounding_noise;
use crate::scaling::{can_scale, scaled};
use crate::scratch::Scratch;
use crate::stages::output_product;
use crate::stream::Streams;

/// For this many sequences that are tuned on, one is kept to judge the result by.
const TRAINED_PER_JUDGED: usize = 15;

/// The learning rate, as a share of the weights' relative rounding error.
const RATE: f32 = 0.012;

struct Tuning<'a> {
    job: &'a Job<'a>,
    scratch: Scratch<'a>,
    backprop: Backprop<'a>,
    /// For each weight, the node whose columns its factors scale.
    nodes: BTreeMap<Value, Value>,
    /// By that node.
    factors: BTreeMap<Value, Factors>,
}

/// Changes the `finished` tensors, and adds to them the norms of `source`, unless that makes the model no better.
/// `streams` have reached the output matrix.
///
/// It uses the sequences that no matrix was rounded on. On those others the model errs several times less than it will
/// on new text, and tuning would mislead it.
pub(crate) fn tune(job: &Job<'_>, streams: &[Streams], source: &Source, finished: &mut Source) -> Result<()> {
    let spare = job.sequences.len() - job.fitted;
    let Some(product) = output_product(job.model).filter(|_| spare >= 2) else { return Ok(()) };
    let trained = job.fitted..job.sequences.len() - spare.div_ceil(TRAINED_PER_JUDGED + 1);
    let judged = trained.end..job.sequences.len();
    let mut tuning = Tuning::new(job, source, finished, product)?;
    let mut teacher = Teacher::new(job, streams, product)?;

    let before = tuning.divergence(&mut teacher, judged.clone())?;
    for (step, sequence) in trained.clone().enumerate() {
        tuning.step(&mut teacher, sequence, 1.0 - step as f32 / trained.len() as f32)?;
        job.meter.tick(job.weight_count / trained.len(), job.tuning_share())?;
    }
    let after = tuning.divergence(&mut teacher, judged)?;
    log::info!("tuning took the KL divergence on unseen text from {before:.4} to {after:.4}");
    if after < before {
        for (&weight, node) in &tuning.nodes {
            let name = &job.weight(weight).name;
            let tensor = finished.get(name).map_or_else(|| source.tensor(name), Ok)?;
            finished.insert(name, scaled(tensor, tuning.factors[node].values())?);
        }
    }
    Ok(())
}

impl<'a> Tuning<'a> {
    /// `last_product` is that with the output matrix.
    fn new(job: &'a Job<'a>, source: &Source, finished: &Source, last_product: Value) -> Result<Self> {
        let graph = &job.model.graph;
        let scratch = Scratch::write(job, |value| {
            let name = &job.weight(value).name;
            match finished.get(name) {
                Some(tensor) => Ok(tensor.clone()),
                // A table that is only looked up in will be rounded plainly.
                None => job.light_tensor(value, job.types.get(name).copied().unwrap_or(DType::F32)),
            }
        })?;

        let mut readers = BTreeMap::new();
        for operand in graph.nodes().flat_map(|(_, node)| &node.operands) {
            *readers.entry(operand).or_insert(0) += 1;
        }
        let mut nodes = BTreeMap::new();
        let mut factors = BTreeMap::new();
        let rate = RATE * rounding_noise(commonest_type(job))?.sqrt();
        for (value, node) in graph.nodes().filter(|&(value, _)| value != last_product) {
            let (Op::MatMul | Op::Norm(_), &[_, weight]) = (node.op, &node.operands[..]) else { continue };
            let own = job.weight(weight);
            let norm = source.get(&own.name).filter(|_| node.op != Op::MatMul);
            let Some(stored) = finished.get(&own.name).or(norm) else { continue };
            if readers[&weight] == 1 && stored.dims() == own.tensor.dims() && can_scale(stored) {
                let count = if node.op == Op::MatMul { node.ty.cols } else { graph.ty(weight).cols };
                nodes.insert(weight, value);
                factors.insert(value, Factors::new(count, rate));
            }
        }

        let backprop = Backprop::new(&job.device, job.model, factors.keys().copied());
        Ok(Self { job, scratch, backprop, nodes, factors })
    }

    /// The mean KL divergence from the float model.
    fn divergence(&self, teacher: &mut Teacher<'_>, sequences: Range<usize>) -> Result<f32> {
        let mut sum = 0.0;
        for sequence in sequences.clone() {
            let logits = self.backprop.logits(&self.job.sequences[sequence], &|value| self.weight(value))?;
            sum += teacher.judge(sequence, &logits)?.divergence;
        }
        Ok(sum / sequences.len() as f32)
    }

    /// `pace` is the share of the full learning rate.
    fn step(&mut self, teacher: &mut Teacher<'_>, sequence: usize, pace: f32) -> Result<()> {
        let mut slopes = BTreeMap::new();
        let add_slopes = |tape: &Tape, value, gradient: &mut [f32]| {
            let Some(factors) = self.factors.get(&value) else { return };
            slopes.insert(value, factors.slopes(tape.floats(value), gradient));
            // The transposes are those of the matrices before tuning.
            if self.job.model.graph.node(value).op == Op::MatMul {
                factors.apply_to_rows(gradient);
            }
        };
        let tokens = &self.job.sequences[sequence];
        let loss = |logits: &[f32]| Ok(teacher.judge(sequence, logits)?.gradient);
        self.backprop.run(
            tokens,
            &|value| self.weight(value),
            &|value| self.scratch.transposed(value),
            loss,
            add_slopes,
        )?;
        for (value, factors) in &mut self.factors {
            if let Some(slopes) = slopes.get(value) {
                factors.descend(slopes, pace);
            }
        }
        Ok(())
    }

    /// A weight as it is tuned so far.
    fn weight(&self, value: Value) -> Result<Tensor> {
        let tensor = self.scratch.weight(value)?;
        match self.nodes.get(&value) {
            Some(node) => scaled(&tensor, self.factors[node].values()),
            None => Ok(tensor),
        }
    }
}

/// The type that most of the matrices get.
fn commonest_type(job: &Job<'_>) -> DType {
    let count = |dtype: &&DType| job.types.values().filter(|other| other == dtype).count();
    job.types.values().max_by_key(count).copied().unwrap_or(DType::Q8_0)
}
