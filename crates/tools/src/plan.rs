//! The machinery under the tools that write a model: collect a type for each tensor, then write the file.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use brisq_formats::{Source, Tensor, watch, write_gguf};
use brisq_quant::ternary::is_container;
use rayon::{ThreadPool, ThreadPoolBuilder};
use tensor_ir::DType;

use crate::bands::bands;
use crate::error::{Error, Result};
use crate::event::{Event, Notice, Progress, Summary};
use crate::imatrix::Imatrix;
use crate::recode::Recoding;

/// The version of the block layouts, which llama.cpp expects in quantized files.
const QUANTIZATION_VERSION: u32 = 2;

pub(crate) struct Plan<'a> {
    source: &'a Source,
    steps: Vec<Step<'a>>,
    notices: Vec<Notice>,
}

pub(crate) struct Step<'a> {
    pub(crate) name: &'a str,
    pub(crate) tensor: &'a Tensor,
    pub(crate) to: DType,
    /// Whether it goes from one ternary container into another that holds the same values.
    is_repacked: bool,
    /// Of each column, for each expert in turn.
    importance: Option<Arc<[f32]>>,
}

impl Step<'_> {
    /// Whether the values are decoded and encoded again, and not copied or repacked.
    pub(crate) fn rounds(&self) -> bool {
        self.to != self.tensor.dtype() && !self.is_repacked
    }
}

/// Zero `threads` means one for each core.
pub(crate) fn thread_pool(threads: usize) -> Result<ThreadPool> {
    ThreadPoolBuilder::new().num_threads(threads).build().map_err(Error::threads)
}

/// `wanted`, or the nearest wider type whose block divides the rows.
pub(crate) fn dividing_type(wanted: DType, row_len: usize) -> DType {
    match wanted {
        _ if row_len.is_multiple_of(wanted.block_len()) => wanted,
        DType::Q1_0 | DType::PQ2_0 | DType::PTQ1_0 => dividing_type(DType::Q2_0, row_len),
        DType::Q2_0 | DType::TQ1_0 | DType::TQ2_0 | DType::Q2_K | DType::Q3_K => dividing_type(DType::Q4_0, row_len),
        DType::IQ4_XS => dividing_type(DType::IQ4_NL, row_len),
        DType::Q4_K => dividing_type(DType::Q5_0, row_len),
        DType::Q5_K => dividing_type(DType::Q5_1, row_len),
        DType::Q6_K => dividing_type(DType::Q8_0, row_len),
        _ => DType::F16,
    }
}

impl<'a> Plan<'a> {
    /// Asks `wanted_type` about each tensor, and falls back where its answer does not divide the rows. A move
    /// between ternary containers counts as exact until [`mark_as_rounded`](Self::mark_as_rounded) says otherwise.
    pub(crate) fn new(source: &'a Source, mut wanted_type: impl FnMut(&str, &Tensor) -> Result<DType>) -> Result<Self> {
        if source.tensors().len() == 0 {
            let message = "it holds no weights, as in a vocabulary-only file; use the full model";
            return Err(brisq_formats::Error::new(message).in_file(source.path()).into());
        }
        let mut plan = Self { source, steps: Vec::new(), notices: Vec::new() };
        for (name, tensor) in source.tensors() {
            let wanted = wanted_type(name, tensor)?;
            let to = dividing_type(wanted, tensor.row_len());
            if to != wanted {
                plan.note_fallback(name, wanted, to);
            }
            let is_repacked = to != tensor.dtype() && is_container(to) && is_container(tensor.dtype());
            plan.steps.push(Step { name, tensor, to, is_repacked, importance: None });
        }
        Ok(plan)
    }

    pub(crate) fn mark_as_rounded(&mut self, tensors: &[String]) {
        for step in self.steps.iter_mut().filter(|step| tensors.iter().any(|name| name == step.name)) {
            step.is_repacked = false;
        }
    }

    pub(crate) fn steps(&self) -> &[Step<'a>] {
        &self.steps
    }

    pub(crate) fn note(&mut self, notice: Notice) {
        self.notices.push(notice);
    }

    /// Has each matrix that gets quantized rounded by the importance of its columns.
    pub(crate) fn weigh(&mut self, imatrix: &Imatrix) -> Result<()> {
        let mut tensors = Vec::new();
        for step in self.steps.iter_mut().filter(|step| step.rounds() && step.to.is_quantized()) {
            step.importance = imatrix.importance(step.name, step.tensor)?.map(Into::into);
            // Embeddings and output matrices seldom have an entry.
            tensors.extend((step.importance.is_none() && step.name.starts_with("blk.")).then(|| step.name.to_owned()));
        }
        if !tensors.is_empty() {
            self.note(Notice::NoImportance { tensors });
        }
        Ok(())
    }

    /// One notice stands for all tensors with the same fallback, of which a model has hundreds.
    fn note_fallback(&mut self, name: &str, from: DType, to: DType) {
        let same = self.notices.iter_mut().find_map(|notice| match notice {
            Notice::WiderType { tensors, wanted, used } if (*wanted, *used) == (from, to) => Some(tensors),
            _ => None,
        });
        match same {
            Some(tensors) => tensors.push(name.to_owned()),
            None => self.note(Notice::WiderType { tensors: vec![name.to_owned()], wanted: from, used: to }),
        }
    }

    pub(crate) fn announce(&self, mut on_event: impl FnMut(Event<'_>) -> ControlFlow<()>) -> Result<()> {
        let is_lossless = self.steps.iter().any(|step| step.is_repacked) && !self.steps.iter().any(Step::rounds);
        let mut notices = self.notices.iter().chain(is_lossless.then_some(&Notice::RewrittenLosslessly));
        let flow = notices.try_for_each(|notice| on_event(Event::Notice(notice)));
        flow.continue_value().ok_or(Error::Cancelled)
    }

    /// Writes the file, with any `file_type` as its `general.file_type`. Zero `threads` means one for each core.
    pub(crate) fn write(
        &self,
        output: &Path,
        file_type: Option<u32>,
        threads: usize,
        mut on_event: impl FnMut(Event<'_>) -> ControlFlow<()>,
    ) -> Result<Summary> {
        self.announce(&mut on_event)?;
        let stop = Arc::new(AtomicBool::new(false));
        let recoded = self.recoded_source(file_type, threads, &stop)?;
        let total_bytes = sum(self.source, Tensor::byte_len);
        let mut done_bytes = 0;
        let listen = |index: Option<usize>| {
            let Some(index) = index else { return on_event(Event::Working) };
            let Step { name, tensor, to, .. } = self.steps[index];
            done_bytes += tensor.byte_len() as u64;
            on_event(Event::Progress(Progress { tensor: name, from: tensor.dtype(), to, done_bytes, total_bytes }))
        };
        let written = watch(&stop, |report| write_gguf(&recoded, output, report), listen).map_err(Error::threads)?;
        let output_bytes =
            written.map_err(|error| if stop.load(Ordering::Relaxed) { Error::Cancelled } else { error.into() })?;
        let bits_per_weight = 8.0 * sum(&recoded, Tensor::byte_len) as f64 / sum(&recoded, Tensor::value_count) as f64;
        Ok(Summary { tensors: self.steps.len(), input_bytes: total_bytes, output_bytes, bits_per_weight })
    }

    /// The output as a source whose tensors are computed when the writer asks for them.
    fn recoded_source(&self, file_type: Option<u32>, threads: usize, stop: &Arc<AtomicBool>) -> Result<Source> {
        let pool = Arc::new(thread_pool(threads)?);
        let mut recoded = self.source.clone();
        brisq_models::CalibrationRecord::infer_in(&mut recoded)?;
        if let Some(file_type) = file_type {
            recoded.metadata.set("general.file_type", file_type);
        }
        recoded.metadata.set("general.quantization_version", QUANTIZATION_VERSION);
        for &Step { name, tensor, to, ref importance, .. } in &self.steps {
            let recode = |part: &Tensor| {
                let pool = Arc::clone(&pool);
                let importance = importance.clone();
                let stop = Arc::clone(stop);
                let recoding = Recoding { name: name.into(), tensor: part.clone(), to, importance, stop };
                Tensor::lazy(to, part.dims(), move || pool.install(|| recoding.run()))
            };
            let tensor = match &bands(tensor)?[..] {
                [_] => recode(tensor)?,
                parts => Tensor::joined(parts.iter().map(recode).collect::<Result<_, _>>()?)?,
            };
            recoded.insert(name, tensor);
        }
        Ok(recoded)
    }
}

fn sum(source: &Source, measure: fn(&Tensor) -> usize) -> u64 {
    source.tensors().map(|(_, tensor)| measure(tensor) as u64).sum()
}
