//! Plain rounding of a model to a smaller type.

use std::ops::ControlFlow;
use std::path::Path;

use brisq_formats::{Source, Tensor};
use tensor_ir::DType;

use crate::error::{Error, Result};
use crate::event::{Event, Notice, Summary};
use crate::file_type::{FileType, parse_tensor_type};
use crate::plan::{Plan, Step, dividing_type};
use crate::recode::sampled_error;
use crate::role::{Role, exact_type};

/// Weights trained for a 1-bit or 2-bit type round with almost no relative error, and others with about 0.6 or more.
const RUINOUS_ERROR: f64 = 0.1;

/// The flags of llama-quantize, under the same names.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct QuantizeOptions {
    /// Accept tensors that are quantized already.
    pub allow_requantize: bool,
    /// Give the output matrix and the embedding the target type, like every other matrix.
    pub pure: bool,
    /// Keep `output.weight` as it is.
    pub leave_output_tensor: bool,
    /// The type of the output matrix, and of an embedding that serves as one.
    pub output_tensor_type: Option<DType>,
    /// The type of the embedding. For one that is the output matrix too, this goes before `output_tensor_type`.
    pub token_embedding_type: Option<DType>,
    /// How many threads encode. Zero means one for each core.
    pub threads: usize,
}

/// Writes `source` to `output` with its matrices rounded to `file_type`.
///
/// Norms, biases, routers and convolution kernels stay float, and the output matrix stays wider than the rest.
/// A model in 128-wide Q2_0 that is asked for as Q2_0 is rewritten with no loss, its other tensors unchanged.
pub fn quantize(
    source: &Source,
    output: impl AsRef<Path>,
    file_type: FileType,
    options: &QuantizeOptions,
    on_event: impl FnMut(Event<'_>) -> ControlFlow<()>,
) -> Result<Summary> {
    for dtype in [options.output_tensor_type, options.token_embedding_type].into_iter().flatten() {
        parse_tensor_type(dtype.name())?;
    }
    let target = file_type.dtype;
    let only_rewrites = target == DType::Q2_0 && source.tensors().any(|(_, tensor)| tensor.dtype() == DType::PQ2_0);
    let mut plan = Plan::new(source, |name, tensor| {
        let role = Role::of(name, tensor, source);
        match chosen_type(role, tensor, options) {
            Some(dtype) => Ok(dtype),
            None if only_rewrites => Ok(tensor.dtype()),
            None => default_type(role, tensor, target, options.pure),
        }
    })?;

    let requantized = plan.steps().iter().find(|step| step.rounds() && step.tensor.dtype().is_quantized());
    if let (Some(step), false) = (requantized, options.allow_requantize) {
        let (path, tensor) = (source.path().to_owned(), step.name.to_owned());
        return Err(Error::AlreadyQuantized { path, tensor, dtype: step.tensor.dtype() });
    }
    if let Some(notice) = first_ruined(plan.steps())? {
        plan.note(notice);
    }
    plan.write(output.as_ref(), file_type.id, options.threads, on_event)
}

/// The type that the options set for this tensor, if they do.
fn chosen_type(role: Role, tensor: &Tensor, options: &QuantizeOptions) -> Option<DType> {
    match role {
        Role::Output if options.leave_output_tensor => Some(tensor.dtype()),
        Role::Output => options.output_tensor_type,
        Role::TiedEmbedding => options.token_embedding_type.or(options.output_tensor_type),
        Role::Embedding => options.token_embedding_type,
        Role::Exact | Role::SmallMatrix | Role::Matrix => None,
    }
}

fn default_type(role: Role, tensor: &Tensor, target: DType, pure: bool) -> Result<DType> {
    let stored = tensor.dtype();
    let floor = match role {
        Role::Exact => return Ok(exact_type(stored)),
        Role::SmallMatrix => return Ok(stored),
        Role::Output | Role::TiedEmbedding if !pure => DType::Q8_0,
        Role::Embedding if !pure => DType::Q4_0,
        _ => return Ok(target),
    };
    let is_trained_for_target =
        || Ok::<_, Error>(is_low_bit(target) && ruin(tensor, dividing_type(target, tensor.row_len()))?.is_none());
    Ok(if bits(target) >= bits(floor) || is_trained_for_target()? {
        target
    } else if bits(stored) <= bits(floor) {
        // Widening cannot bring back what an earlier rounding lost.
        stored
    } else {
        floor
    })
}

fn first_ruined(steps: &[Step<'_>]) -> Result<Option<Notice>> {
    for step in steps.iter().filter(|step| step.rounds()) {
        if let Some(relative_error) = ruin(step.tensor, step.to)? {
            return Ok(Some(Notice::Ruinous { tensor: step.name.to_owned(), dtype: step.to, relative_error }));
        }
    }
    Ok(None)
}

/// The relative error, if `to` is a 1-bit or 2-bit type that `tensor` was not trained for.
fn ruin(tensor: &Tensor, to: DType) -> Result<Option<f64>> {
    if !is_low_bit(to) {
        return Ok(None);
    }
    Ok(Some(sampled_error(tensor, to)?).filter(|&error| error > RUINOUS_ERROR))
}

fn is_low_bit(dtype: DType) -> bool {
    matches!(dtype, DType::Q1_0 | DType::Q2_0)
}

fn bits(dtype: DType) -> f64 {
    8.0 * dtype.block_bytes() as f64 / dtype.block_len() as f64
}
