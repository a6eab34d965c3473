//! Rounding of a model to a smaller type, each weight by itself.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use brisq_formats::{Output, Source};
use tensor_ir::DType;

use crate::error::Result;
use crate::event::{Event, Summary};
use crate::file_type::FileType;
use crate::imatrix::Imatrix;
use crate::{choice, low_bit};

/// The flags of llama-quantize, under the same names.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct QuantizeOptions {
    /// Accept tensors that are quantized already.
    pub allow_requantize: bool,
    /// Give every matrix the target type, with no mix, and the output matrix and the embedding too.
    pub pure: bool,
    /// Keep `output.weight` as it is.
    pub leave_output_tensor: bool,
    /// The type of the output matrix, and of an embedding that serves as one.
    pub output_tensor_type: Option<DType>,
    /// The type of the embedding. For one that is the output matrix too, this goes before `output_tensor_type`.
    pub token_embedding_type: Option<DType>,
    /// Regular expressions, each with the type of the matrices in whose names it is found. The first wins.
    pub tensor_types: Vec<(String, DType)>,
    /// How much each column matters. Matrices that it has no entry for are rounded without.
    pub imatrix: Option<Imatrix>,
    /// How many threads encode. Zero means one for each core.
    pub threads: usize,
}

/// Writes `source` to `output` with its matrices rounded to `file_type`, as [`tensor_types`](crate::tensor_types) says.
///
/// Norms, biases, routers and convolution kernels stay float, and the output matrix stays wider than the rest.
/// A model in one ternary container (Q2_0, PQ2_0, PTQ1_0, TQ1_0 or TQ2_0) moves to another with no loss, its other
/// tensors unchanged. Ternary weights that the container can't hold get Q2_0, with a notice.
pub fn quantize(
    source: &Source,
    output: impl AsRef<Path>,
    file_type: FileType,
    options: &QuantizeOptions,
    mut on_event: impl FnMut(Event<'_>) -> ControlFlow<()>,
) -> Result<Summary> {
    let output = output.as_ref();
    let mut source = source.clone();
    if let Some(imatrix) = &options.imatrix {
        Output::check(output, imatrix.paths().iter().map(PathBuf::as_path))?;
        imatrix.describe_in(&mut source.metadata);
    }
    let mut plan = choice::plan(&source, file_type, options, || on_event(Event::Working))?;
    if let Some(imatrix) = &options.imatrix {
        plan.weigh(imatrix)?;
    }
    if let Some(notice) = low_bit::advice(plan.steps(), file_type.dtype)? {
        plan.note(notice);
    }
    plan.write(output, file_type.written_id(), options.threads, on_event)
}
