//! One stage's calibration: watch both models, round the stage's matrices, and take both models past it.

use std::collections::{BTreeMap, btree_map};

use brisq_formats::{Source, Tensor};
use brisq_models::Hadamard;
use faer::{MatRef, Scale};
use tensor_ir::{DType, Value};

use crate::centring;
use crate::error::{Error, Result};
use crate::goal::Goal;
use crate::job::Job;
use crate::meter;
use crate::moments::{Doubt, Moments, Spread};
use crate::round::{Coupling, Metric};
use crate::sensitivity::Sensitivities;
use crate::stages::Stage;
use crate::step::Step;
use crate::stream::{self, Streams};
use crate::weights::{Matrix, TASK_ROWS};

/// The closest rounding shrinks a matrix's results. That would flatten attention and gates, so some is given back.
const Q2_0_GAIN: f32 = 1.04;

pub(crate) struct Run<'a> {
    pub(crate) job: &'a Job<'a>,
    /// Those of the matrices that are still to be rounded.
    pub(crate) sensitivities: Sensitivities,
    pub(crate) streams: Vec<Streams>,
    /// The tensors that are new since the last save.
    pub(crate) finished: Source,
}

impl Run<'_> {
    pub(crate) fn calibrate(&mut self, stage: &Stage) -> Result<()> {
        let job = self.job;
        let Some(input) = stage.input else { return self.look_tokens_up(stage) };
        let goal = Goal::of(&job.model.graph, stage, input);
        let matrices = stage.matrices.iter().map(|&matrix| job.matrix(matrix).loaded()).collect::<Result<Vec<_>>>()?;
        let moments = self.observe(stage, input, goal, &matrices)?;
        let shrunk = centring::shrunk_weight(job.model, stage, &job.types, &self.finished)?;
        let centred = shrunk.is_some().then_some(input);
        self.round(stage, goal, &matrices, moments, centred.is_some())?;
        if let Some((name, tensor)) = shrunk {
            self.finished.insert(name, tensor);
        }
        self.advance(stage, centred)
    }

    /// Both models start from the float embedding, since one that is also the output matrix is rounded last.
    fn look_tokens_up(&mut self, stage: &Stage) -> Result<()> {
        let job = self.job;
        let mut step = Step::new(&job.device, job.model, stage, None, |value| job.float_tensor(value))?;
        for (tokens, streams) in job.sequences.iter().zip(&mut self.streams) {
            streams.float = step.run(tokens, &streams.float)?;
        }
        for streams in &mut self.streams[..job.fitted] {
            streams.rounded = streams.float.clone();
        }
        Ok(())
    }

    /// Takes the float model past the stage, and sums up what its `matrices` see and should give.
    fn observe(&mut self, stage: &Stage, input: Value, goal: Goal, matrices: &[Matrix]) -> Result<Moments> {
        let job = self.job;
        let graph = &job.model.graph;
        let width = matrices[0].cols();
        let tensor = |value| match stage.matrices.iter().position(|&matrix| matrix == value) {
            Some(index) => matrices[index].clone().plainly(DType::Q8_0),
            None => job.float_tensor(value),
        };
        let mut step = Step::new(&job.device, job.model, stage, goal.product(), tensor)?;
        let mut moments = Moments::new(width, goal.width(graph, width));
        for (index, (tokens, streams)) in job.sequences.iter().zip(&mut self.streams).enumerate() {
            let after = step.run(tokens, &streams.float)?;
            if index < job.fitted {
                let [inputs, wanted] = goal.sample(graph, input, width, streams, &step)?;
                moments.add(&job.device, &inputs, &wanted)?;
            }
            streams.float = after;
            job.meter.tick(stage.weight_count(graph) / job.sequences.len(), meter::OBSERVING)?;
        }
        moments.flush(&job.device)?;
        Ok(moments)
    }

    fn round(
        &mut self,
        stage: &Stage,
        goal: Goal,
        matrices: &[Matrix],
        moments: Moments,
        is_centred: bool,
    ) -> Result<()> {
        let job = self.job;
        let names = Vec::from_iter(stage.matrices.iter().map(|&matrix| &job.weight(matrix).name));
        let first = &matrices[0];
        let overflow = || {
            let name = names[0];
            Error::unfit(format!("the values that reach {name} are not finite; check that the model runs as it is"))
        };
        let (spread, wanted) =
            moments.finish(first.rotation.as_deref().map_or(1, Hadamard::block)).ok_or_else(overflow)?;
        let doubt = if stage.is_table { Doubt::OF_TABLES } else { Doubt::OF_ERRORS };
        let start = goal.product().map(|_| first.values()).transpose()?;
        let start = start.as_ref().map(|values| MatRef::from_column_major_slice(values, first.cols(), first.rows()));
        let block_lens = names.iter().map(|&name| job.types[name].block_len());
        let (change, metrics) = rayon::join(
            || if goal == Goal::Same { Some(wanted) } else { spread.regress(wanted, start) },
            || metrics(&spread, block_lens, doubt, is_centred),
        );
        let (change, metrics) = change.zip(metrics).ok_or_else(overflow)?;
        drop(spread);

        for (name, matrix) in names.into_iter().zip(matrices) {
            let dtype = job.types[name];
            let gradients = self.sensitivities.remove(name).map(|own| own.gradient_moments).unwrap_or_default();
            let bytes = matrix.recode(dtype, |first_row, values, out| {
                let values = MatRef::from_column_major_slice(values, matrix.cols(), values.len() / matrix.cols());
                let mut aim = goal.aim(values, first_row, &change);
                if dtype == DType::Q2_0 && goal == Goal::FloatInputs {
                    aim *= Scale(Q2_0_GAIN);
                }
                let coupling = gradients.get(first_row / TASK_ROWS).and_then(|moments| Coupling::new(moments.as_ref()));
                metrics[&dtype.block_len()].round(aim.transpose(), dtype, coupling.as_ref(), out)?;
                job.meter.tick(values.nrows() * values.ncols(), meter::ROUNDING)
            })?;
            self.finished.insert(name, Tensor::from_bytes(dtype, matrix.tensor.dims(), bytes)?);
        }
        Ok(())
    }

    /// Takes the rounded model past the stage.
    fn advance(&mut self, stage: &Stage, centred: Option<Value>) -> Result<()> {
        let job = self.job;
        let graph = &job.model.graph;
        let tensor = |value| match self.finished.get(&job.weight(value).name) {
            Some(tensor) => Ok(tensor.clone()),
            None => job.float_tensor(value),
        };
        let mut step = Step::new(&job.device, job.model, stage, None, tensor)?;
        for (tokens, streams) in job.sequences.iter().zip(&mut self.streams[..job.fitted]) {
            if let Some(input) = centred {
                let cols = graph.ty(input).cols;
                let mut values = stream::unpack(&streams.rounded[&input], cols);
                centring::centre(&mut values);
                streams.rounded.insert(input, stream::pack(&values, cols));
            }
            streams.rounded = step.run(tokens, &streams.rounded)?;
            job.meter.tick(stage.weight_count(graph) / job.fitted, meter::ADVANCING)?;
        }
        Ok(())
    }
}

fn metrics(
    spread: &Spread,
    block_lens: impl Iterator<Item = usize>,
    doubt: Doubt,
    is_centred: bool,
) -> Option<BTreeMap<usize, Metric>> {
    let mut metrics = BTreeMap::new();
    for block_len in block_lens {
        if let btree_map::Entry::Vacant(entry) = metrics.entry(block_len) {
            entry.insert(Metric::new(spread, block_len, doubt, is_centred)?);
        }
    }
    Some(metrics)
}
