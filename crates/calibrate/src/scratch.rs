//! A whole model's weights and their transposes, for passes that go through all layers at each step. They are kept in
//! files, so that the system may drop them from memory.

use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use brisq_formats::{Source, Tensor, open_gguf, write_gguf};
use tensor_ir::{DType, Value};

use crate::error::{Error, Result};
use crate::job::Job;
use crate::meter::Meter;
use crate::stages::output_product;
use crate::{gradient, saved};

const WEIGHTS: &str = "weights.gguf";
const TRANSPOSES: &str = "transposes.gguf";

/// A name for a caller's own temporary file in a calibration's folder, which [`discard`](crate::discard) deletes too.
pub const SCRATCH_FILE: &str = "scratch.gguf";

pub(crate) struct Scratch<'a> {
    meter: &'a Meter,
    weights: Source,
    transposes: Source,
    /// It comes last, since Windows can't delete a file that is mapped.
    _files: Files,
}

struct Files(PathBuf);

impl Drop for Files {
    fn drop(&mut self) {
        discard(&self.0);
    }
}

impl<'a> Scratch<'a> {
    /// `weight` gives the tensor for each of the graph's weights.
    pub(crate) fn write(job: &Job<'a>, weight: impl Fn(Value) -> Result<Tensor>) -> Result<Self> {
        let graph = &job.model.graph;
        saved::create_folder(job.folder)?;
        discard(job.folder);
        let files = Files(job.folder.to_owned());
        let mut weights = Source::new("");
        for own in &job.model.weights {
            weights.insert(name(own.value), weight(own.value)?);
        }
        let weights = through_file(job, &weights, WEIGHTS)?;

        let last_product = output_product(job.model);
        let mut transposes = Source::new("");
        for (product, node) in graph.nodes() {
            let Some(experts) = gradient::experts_of(node.op) else { continue };
            let matrix = weights.tensor(&name(node.operands[1]))?;
            // The output matrix's rows have much in common, which cancels in the gradient and leaves the noise.
            let is_coarse = matrix.dtype().is_quantized() && Some(product) != last_product;
            let dtype = if is_coarse { DType::Q4_0 } else { DType::Q8_0 };
            transposes.insert(
                name(node.operands[1]),
                gradient::transpose(matrix, graph.ty(node.operands[1]).cols, experts, dtype)?,
            );
        }
        let transposes = through_file(job, &transposes, TRANSPOSES)?;
        Ok(Self { meter: job.meter, weights, transposes, _files: files })
    }

    /// Like the next, this fails once the work is to stop, since a pass through a large model takes minutes.
    pub(crate) fn weight(&self, value: Value) -> Result<Tensor> {
        self.meter.check()?;
        Ok(self.weights.tensor(&name(value))?.clone())
    }

    pub(crate) fn transposed(&self, value: Value) -> Result<Tensor> {
        self.meter.check()?;
        Ok(self.transposes.tensor(&name(value))?.clone())
    }
}

/// Deletes the files, which a process that was killed leaves behind.
pub(crate) fn discard(folder: &Path) {
    for file in [WEIGHTS, TRANSPOSES, SCRATCH_FILE] {
        // What can't be deleted is only clutter.
        let _ = fs::remove_file(folder.join(file));
    }
}

fn name(value: Value) -> String {
    value.index().to_string()
}

/// The same tensors, mapped from a new file.
fn through_file(job: &Job<'_>, tensors: &Source, file: &str) -> Result<Source> {
    let path = job.folder.join(file);
    let proceed = |_| if job.meter.is_stopped() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    write_gguf(tensors, &path, proceed)
        .map_err(|error| if job.meter.is_stopped() { Error::Cancelled } else { error.into() })?;
    Ok(open_gguf(path)?)
}
