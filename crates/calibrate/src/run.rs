//! One stage's calibration: watch both models, round the stage's matrices, and take both models past it.

use std::collections::{BTreeMap, btree_map};

use brisq_formats::{Source, Tensor};
use brisq_models::{Hadamard, ModelGraph, Weight};
use faer::{MatRef, Scale};
use tensor_ir::{DType, Device, Value};

use crate::error::{Error, Result};
use crate::goal::Goal;
use crate::meter::{self, Meter};
use crate::moments::{Doubt, Moments, Spread};
use crate::round::Metric;
use crate::stages::Stage;
use crate::step::Step;
use crate::stream::{self, Streams};
use crate::weights::{Matrix, weight_of};
use crate::{Types, centring};

/// The closest rounding shrinks a matrix's results. That would flatten attention and gates, so some is given back.
const Q2_0_GAIN: f32 = 1.04;

pub(crate) struct Run<'a> {
    pub(crate) model: &'a ModelGraph,
    pub(crate) types: &'a Types,
    pub(crate) rotation: Option<&'a Hadamard>,
    pub(crate) device: Device,
    pub(crate) meter: &'a Meter,
    pub(crate) sequences: &'a [Vec<u32>],
    pub(crate) streams: Vec<Streams>,
    /// The tensors that are new since the last save.
    pub(crate) finished: Source,
}

impl<'a> Run<'a> {
    pub(crate) fn calibrate(&mut self, stage: &Stage) -> Result<()> {
        let Some(input) = stage.input else { return self.look_tokens_up(stage) };
        let goal = Goal::of(&self.model.graph, stage, input);
        let moments = self.observe(stage, input, goal)?;
        let shrunk = centring::shrunk_weight(self.model, stage, self.types, &self.finished)?;
        let centred = shrunk.is_some().then_some(input);
        self.round(stage, goal, moments, centred.is_some())?;
        if let Some((name, tensor)) = shrunk {
            self.finished.insert(name, tensor);
        }
        self.advance(stage, centred)
    }

    fn weight(&self, value: Value) -> &'a Weight {
        weight_of(self.model, value)
    }

    fn matrix(&self, weight: &'a Weight) -> Matrix<'a> {
        Matrix { tensor: &weight.tensor, rotation: self.rotation.filter(|rotation| rotation.covers(&weight.name)) }
    }

    fn float_tensor(&self, value: Value) -> Result<Tensor> {
        let weight = self.weight(value);
        if self.types.contains_key(&weight.name) { self.matrix(weight).reference() } else { Ok(weight.tensor.clone()) }
    }

    /// Both models start from the float embedding, since one that is also the output matrix is rounded last.
    fn look_tokens_up(&mut self, stage: &Stage) -> Result<()> {
        let mut step = Step::new(&self.device, self.model, stage, None, |value| self.float_tensor(value))?;
        for (tokens, streams) in self.sequences.iter().zip(&mut self.streams) {
            streams.float = step.run(tokens, &streams.float)?;
            streams.rounded = streams.float.clone();
        }
        Ok(())
    }

    /// Takes the float model past the stage, and sums up what its matrices see and should give.
    fn observe(&mut self, stage: &Stage, input: Value, goal: Goal) -> Result<Moments> {
        let graph = &self.model.graph;
        let width = graph.ty(stage.matrices[0]).cols;
        let mut step = Step::new(&self.device, self.model, stage, goal.product(), |value| self.float_tensor(value))?;
        let mut moments = Moments::new(width, goal.width(graph, width));
        for (tokens, streams) in self.sequences.iter().zip(&mut self.streams) {
            let after = step.run(tokens, &streams.float)?;
            let [inputs, wanted] = goal.sample(graph, input, width, streams, &step)?;
            moments.add(&inputs, &wanted);
            streams.float = after;
            self.meter.tick(stage.weight_count(graph) / self.sequences.len(), meter::OBSERVING)?;
        }
        Ok(moments)
    }

    fn round(&mut self, stage: &Stage, goal: Goal, moments: Moments, is_centred: bool) -> Result<()> {
        let weights: Vec<&Weight> = stage.matrices.iter().map(|&matrix| self.weight(matrix)).collect();
        let first = self.matrix(weights[0]);
        let overflow = || {
            let name = &weights[0].name;
            Error::unfit(format!("the values that reach {name} are not finite; check that the model runs as it is"))
        };
        let (spread, wanted) = moments.finish(first.rotation.map_or(1, Hadamard::block)).ok_or_else(overflow)?;
        let doubt = if stage.is_table { Doubt::OF_TABLES } else { Doubt::OF_ERRORS };
        let start = goal.product().map(|_| first.values()).transpose()?;
        let start = start.as_ref().map(|values| MatRef::from_column_major_slice(values, first.cols(), first.rows()));
        let block_lens = weights.iter().map(|weight| self.types[&weight.name].block_len());
        let (change, metrics) = rayon::join(
            || if goal == Goal::Same { Some(wanted) } else { spread.regress(wanted, start) },
            || metrics(&spread, block_lens, doubt),
        );
        let (change, metrics) = change.zip(metrics).ok_or_else(overflow)?;
        drop(spread);

        for weight in weights {
            let matrix = self.matrix(weight);
            let dtype = self.types[&weight.name];
            let tensor = matrix.recode(dtype, |first_row, values, out| {
                let values = MatRef::from_column_major_slice(values, matrix.cols(), values.len() / matrix.cols());
                let mut aim = goal.aim(values, first_row, &change);
                if dtype == DType::Q2_0 && goal == Goal::FloatInputs {
                    aim *= Scale(Q2_0_GAIN);
                }
                metrics[&dtype.block_len()].round(aim.transpose(), dtype, is_centred, out)?;
                self.meter.tick(values.nrows() * values.ncols(), meter::ROUNDING)
            })?;
            self.finished.insert(&weight.name, tensor);
        }
        Ok(())
    }

    /// Takes the rounded model past the stage.
    fn advance(&mut self, stage: &Stage, centred: Option<Value>) -> Result<()> {
        let tensor = |value| match self.finished.get(&self.weight(value).name) {
            Some(tensor) => Ok(tensor.clone()),
            None => self.float_tensor(value),
        };
        let mut step = Step::new(&self.device, self.model, stage, None, tensor)?;
        for (tokens, streams) in self.sequences.iter().zip(&mut self.streams) {
            if let Some(input) = centred {
                let cols = self.model.graph.ty(input).cols;
                let mut values = stream::unpack(&streams.rounded[&input], cols);
                centring::centre(&mut values);
                streams.rounded.insert(input, stream::pack(&values, cols));
            }
            streams.rounded = step.run(tokens, &streams.rounded)?;
            self.meter.tick(stage.weight_count(&self.model.graph) / self.sequences.len(), meter::ADVANCING)?;
        }
        Ok(())
    }
}

fn metrics(spread: &Spread, block_lens: impl Iterator<Item = usize>, doubt: Doubt) -> Option<BTreeMap<usize, Metric>> {
    let mut metrics = BTreeMap::new();
    for block_len in block_lens {
        if let btree_map::Entry::Vacant(entry) = metrics.entry(block_len) {
            entry.insert(Metric::new(spread, block_len, doubt)?);
        }
    }
    Some(metrics)
}
