//! The float model's predictions, from the states that it left before its output matrix.

use rayon::prelude::*;
use tensor_ir::Value;

use crate::error::Result;
use crate::job::Job;
use crate::stream::{self, Streams};
use crate::vectors::{add_scaled, dot, softmax};

pub(super) struct Teacher<'a> {
    job: &'a Job<'a>,
    streams: &'a [Streams],
    /// The output matrix's input.
    states: Value,
    /// The end of the float model, from there on.
    head: brisq_runtime::Stage<'a>,
}

pub(super) struct Verdict {
    /// The mean KL divergence of a token.
    pub(super) divergence: f32,
    /// That of the divergences' sum, by the logits.
    pub(super) gradient: Vec<f32>,
}

impl<'a> Teacher<'a> {
    /// `last_product` is that with the output matrix.
    pub(super) fn new(job: &'a Job<'a>, streams: &'a [Streams], last_product: Value) -> Result<Self> {
        let graph = &job.model.graph;
        let later = graph.nodes().skip(last_product.index());
        let nodes = Vec::from_iter(later.filter(|(_, node)| !node.operands.is_empty()).map(|(value, _)| value));
        let logits = [job.model.main_output];
        let head =
            brisq_runtime::Stage::compile(&job.device, job.model, &nodes, logits, |value| job.float_tensor(value))?;
        Ok(Self { job, streams, states: graph.node(last_product).operands[0], head })
    }

    /// Compares the `logits` of one of the job's sequences with the float model's.
    pub(super) fn judge(&mut self, sequence: usize, logits: &[f32]) -> Result<Verdict> {
        let model = self.job.model;
        let tokens = &self.job.sequences[sequence];
        let states = stream::unpack(&self.streams[sequence].float[&self.states], model.graph.ty(self.states).cols);
        self.head.start(tokens)?;
        self.head.input(self.states)?.copy_from_slice(&states);
        self.head.run()?;

        let vocabulary = logits.len() / tokens.len();
        let wanted = self.head.output::<f32>(model.main_output)?.par_chunks(vocabulary);
        let mut gradient = logits.to_vec();
        let rows = gradient.par_chunks_mut(vocabulary).zip(wanted);
        let divergences: Vec<f32> = rows.map(|(logits, wanted)| divergence_of_token(logits, wanted)).collect();
        Ok(Verdict { divergence: divergences.iter().sum::<f32>() / tokens.len() as f32, gradient })
    }
}

/// Also replaces the `logits` with the gradient by them.
fn divergence_of_token(logits: &mut [f32], wanted_logits: &[f32]) -> f32 {
    let mut wanted = wanted_logits.to_vec();
    let wanted_log_sum = softmax(&mut wanted);
    let gap = dot(&wanted, wanted_logits) - dot(&wanted, logits);
    let log_sum = softmax(logits);
    add_scaled(logits, -1.0, &wanted);
    gap + log_sum - wanted_log_sum
}
