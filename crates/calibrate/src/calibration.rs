//! A whole calibration: its stages in turn, saved after each layer.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use brisq_formats::{Source, Tensor};
use brisq_models::{CalibrationRecord, Hadamard, ModelGraph, Weight};

use crate::error::{Error, Result};
use crate::job::Job;
use crate::meter::{self, Meter};
use crate::run::Run;
use crate::saved::{Resumed, Saved};
use crate::sensitivity::{self, Sensitivities};
use crate::stages::{self, Stage};
use crate::weights::weight_of;
use crate::{Choices, Types, centring, rotation, step, tuning};

/// What a calibration's result depends on, besides the model and the types.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The tokens in each sequence.
    pub sequence_len: usize,
    /// Any numbers that tell this calibration's sequences from another's, such as their tokens.
    pub text_identity: Vec<u32>,
    /// Whether to rotate each matrix's input, which readers must then do too. A model that is rotated stays as it is.
    pub rotate: bool,
    /// Chooses the rotation.
    pub seed: u64,
    /// The matrices whose types are chosen by their measured effect, within the bytes that the given types take.
    pub choices: Choices,
    /// How many of the sequences, at their end, are kept for tuning scales and norms. It takes at least two.
    pub tuning_sequences: usize,
}

/// A calibration that is about to start, or to go on.
pub struct Calibration<'a> {
    /// The model with the keys of its rotation, and at last with its record and the tensors that are finished.
    result: Source,
    model: ModelGraph,
    types: &'a Types,
    options: Options,
    rotation: Option<Arc<Hadamard>>,
    stages: Vec<Stage>,
    folder: PathBuf,
    saved: Saved,
    resumed: Option<Resumed>,
}

impl<'a> Calibration<'a> {
    /// Plans the work, and finds what of it an earlier run left in `folder`. It reads all of the model, and
    /// fails if the folder holds the work of another calibration.
    pub fn new(source: &Source, types: &'a Types, options: &Options, folder: &Path) -> Result<Self> {
        Self::inspecting(source, types, options, folder, |_, _| Ok(()))
    }

    /// Like [`new`](Self::new), but `inspect` sees each of the graph's weights by its name while that is in memory, and
    /// may fail or cancel.
    pub fn inspecting(
        source: &Source,
        types: &'a Types,
        options: &Options,
        folder: &Path,
        inspect: impl FnMut(&str, &Tensor) -> Result<()>,
    ) -> Result<Self> {
        let graph_options = step::graph_options(options.sequence_len, brisq_models::describe(source)?.kv_groups.len());
        let split = |model: &ModelGraph| {
            // Tuning needs what the float model gives the output matrix.
            let states = stages::output_product(model).map(|product| model.graph.node(product).operands[0]);
            let is_rounded = |value| types.contains_key(&weight_of(model, value).name);
            stages::split(&model.graph, is_rounded, states.filter(|_| options.tuning_sequences > 0))
        };
        let plain = brisq_models::build(source, &graph_options)?;
        check_types(source, types, &options.choices)?;
        let matrices =
            split(&plain).into_iter().flat_map(|stage| stage.matrices).map(|value| &weight_of(&plain, value).name[..]);
        let rotation = rotation::choose(source, matrices, options.seed)?.filter(|_| options.rotate);

        let mut result = source.clone();
        if let Some(rotation) = &rotation {
            rotation.describe_in(&mut result.metadata);
        }
        let model = brisq_models::build(&result, &graph_options)?;
        let stages = split(&model);
        let mut saved = Saved::new(folder, fingerprint(&model, types, options, inspect)?, types.len());
        let resumed = saved.resume(|done| Some(stages.get(done.checked_sub(1)?)?.kept.iter().copied().collect()))?;
        let options = options.clone();
        let rotation = rotation.map(Arc::new);
        Ok(Self { result, model, types, options, rotation, stages, folder: folder.to_owned(), saved, resumed })
    }

    /// The sequences of the earlier run that this one goes on from, if there is one. They take the place of those
    /// given to [`run`](Self::run).
    pub fn resumed_sequences(&self) -> Option<&[Vec<u32>]> {
        self.resumed.as_ref().map(|resumed| &resumed.sequences[..])
    }

    /// Gives the model with its matrices rounded. Other tensors stay float, even if [`Types`] names them.
    ///
    /// `listen` hears how much work is done, and how much there is. Zero `threads` means one for each core. The
    /// result reads from the folder: [`discard`](crate::discard) that once the result is written.
    pub fn run(
        mut self,
        sequences: &[Vec<u32>],
        threads: usize,
        mut listen: impl FnMut(u64, u64) -> ControlFlow<()>,
    ) -> Result<Source> {
        let too_few = self.resumed.is_none() && sequences.len() <= self.options.tuning_sequences;
        if too_few || sequences.iter().any(|tokens| tokens.len() != self.model.tokens.bound()) {
            return Err(Error::unfit(
                "calibration needs sequences besides those for tuning, all of the length that its options give",
            ));
        }
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().map_err(Error::threads)?;
        let meter = Meter::default();
        let path = self.result.path().to_owned();
        // Saved streams are those of the saved sequences, whatever is given now.
        let start = self.resumed.take().unwrap_or_else(|| Resumed {
            stages_done: 0,
            sequences: sequences.to_vec(),
            fitted: sequences.len() - self.options.tuning_sequences,
            streams: vec![Default::default(); sequences.len()],
            parts: Vec::new(),
            types: None,
        });
        let shares = 100 + meter::MEASURING + meter::tuning_share(start.sequences.len(), start.fitted);
        let total = self.weight_count(self.stages.len()) as u64 * shares / 100;
        meter.tick(self.weight_count(start.stages_done), 100)?;
        let outcome = meter.watch(&pool, || self.work(start, threads, &meter), |done| listen(done, total));
        if outcome.is_err() {
            self.saved.discard_unless_resumable();
        }
        match outcome {
            Err(Error::File(error)) => Err(error.in_file(path).into()),
            outcome => outcome.map(|()| self.result),
        }
    }

    /// The weights that the first `stages` round.
    fn weight_count(&self, stages: usize) -> usize {
        self.stages[..stages].iter().map(|stage| stage.weight_count(&self.model.graph)).sum()
    }

    fn work(&mut self, start: Resumed, threads: usize, meter: &Meter) -> Result<()> {
        let count = threads.to_string();
        let device_options: &[_] = if threads == 0 { &[] } else { &[("threads", &count[..])] };
        let Resumed { stages_done, sequences, fitted, streams, mut parts, types } = start;
        let mut job = Job {
            model: &self.model,
            types: self.types.clone(),
            rotation: self.rotation.clone(),
            sequences: &sequences,
            fitted,
            weight_count: self.weight_count(self.stages.len()),
            device: brisq_cpu::plugin().open(0, device_options)?,
            meter,
            folder: &self.folder,
        };
        let sensitivities = self.measure(&job, stages_done)?;
        if stages_done == 0 {
            job.types = sensitivity::allocate(&self.result, self.types, &self.options.choices, &sensitivities)?;
        } else if let Some(saved) = types {
            job.types = self.types.keys().cloned().zip(saved).collect();
        }

        let mut run = Run { job: &job, sensitivities, streams, finished: Source::new("") };
        let layer = |stage: &Stage| weight_of(&self.model, *stage.matrices.first()?).layer();
        for (index, stage) in self.stages.iter().enumerate().skip(stages_done) {
            run.calibrate(stage)?;
            let ends_layer = self.stages.get(index + 1).is_none_or(|next| layer(next) != layer(stage));
            if ends_layer && run.finished.tensors().len() > 0 {
                let finished = std::mem::replace(&mut run.finished, Source::new(""));
                self.result.files.check()?;
                parts.push(self.saved.save(finished, index + 1, &job, &run.streams)?);
            }
        }
        let mut finished = Source::new("");
        for (name, tensor) in parts.iter().flat_map(Source::tensors) {
            finished.insert(name, tensor.clone());
        }
        tuning::tune(&job, &run.streams, &self.result, &mut finished)?;

        let mut record = CalibrationRecord::read(&self.result)?.unwrap_or_default();
        centring::add_to_record(&mut record, &self.model, &self.stages, &job.types);
        record.describe_in(&mut self.result.metadata);
        for (name, tensor) in finished.tensors() {
            self.result.insert(name, tensor.clone());
        }
        Ok(())
    }

    /// Measures the layers' matrices, unless they are all rounded already. A resumed run comes to the same results.
    fn measure(&self, job: &Job<'_>, stages_done: usize) -> Result<Sensitivities> {
        let output = stages::output_product(&self.model);
        let products = |stages: &[Stage]| {
            let of_layers = stages.iter().filter(|stage| !stage.is_table);
            let all = of_layers.flat_map(|stage| &stage.products);
            Vec::from_iter(all.copied().filter(|&product| Some(product) != output))
        };
        if products(&self.stages[stages_done..]).is_empty() {
            job.meter.tick(job.weight_count, meter::MEASURING)?;
            return Ok(Sensitivities::new());
        }
        sensitivity::measure(job, &products(&self.stages), self.options.seed)
    }
}

fn check_types(source: &Source, types: &Types, choices: &Choices) -> Result<()> {
    let choosable = choices.iter().flat_map(|(name, dtypes)| dtypes.iter().map(move |dtype| (name, dtype)));
    for (name, dtype) in types.iter().chain(choosable) {
        let width = source.get(name).map_or(0, Tensor::row_len);
        let block = dtype.block_len();
        if !width.is_multiple_of(block) {
            let cause = format!("{name} has rows of {width} values, and {dtype} needs multiples of {block}");
            return Err(Error::unfit(format!("{cause}; give it another type")));
        }
    }
    Ok(())
}

/// What goes into it, and in which order, is part of the saved format.
fn fingerprint(
    model: &ModelGraph,
    types: &Types,
    options: &Options,
    mut inspect: impl FnMut(&str, &Tensor) -> Result<()>,
) -> Result<u32> {
    let mut sum = crc32fast::Hasher::new();
    let Options { sequence_len, text_identity, rotate, seed, choices, tuning_sequences } = options;
    sum.update(format!("{sequence_len} {text_identity:?} {rotate} {seed} {types:?}").as_bytes());
    if !choices.is_empty() || *tuning_sequences > 0 {
        sum.update(format!("{choices:?} {tuning_sequences}").as_bytes());
    }
    for (_, node) in model.graph.nodes() {
        sum.update(format!("{:?} {}", node.op, node.ty).as_bytes());
    }
    // Folded weights are computed in parallel, and how many threads are allowed isn't known yet.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().map_err(Error::threads)?;
    for Weight { name, tensor, .. } in &model.weights {
        let bytes = pool.install(|| tensor.data())?;
        sum.update(&bytes);
        inspect(name, &Tensor::from_bytes(tensor.dtype(), tensor.dims(), bytes)?)?;
    }
    Ok(sum.finalize())
}
