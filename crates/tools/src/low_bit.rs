//! Tells models that were trained with binary or ternary weights from ordinary ones, on a sample of rows.

use brisq_formats::Tensor;
use brisq_quant::ternary::is_container;
use tensor_ir::DType;

use crate::choice::bits;
use crate::error::Result;
use crate::event::Notice;
use crate::plan::Step;
use crate::recode::sampled_error;

/// Weights trained for a 1-bit or 2-bit type round with almost no relative error, and others with about 0.4 or more.
const RUINOUS_ERROR: f64 = 0.1;

/// What is left when only the scales are rounded, to f16.
const EXACT_ERROR: f64 = 1e-3;

pub(crate) fn is_low_bit(dtype: DType) -> bool {
    dtype == DType::Q1_0 || is_container(dtype)
}

/// The relative error, if `to` is a 1-bit or 2-bit type that `tensor` was not trained for.
pub(crate) fn ruin(tensor: &Tensor, to: DType) -> Result<Option<f64>> {
    if !is_low_bit(to) {
        return Ok(None);
    }
    Ok(Some(sampled_error(tensor, to)?).filter(|&error| error > RUINOUS_ERROR))
}

pub(crate) fn is_exact(tensor: &Tensor, to: DType) -> Result<bool> {
    Ok(tensor.row_len().is_multiple_of(to.block_len()) && sampled_error(tensor, to)? <= EXACT_ERROR)
}

/// A warning if rounding will ruin the model, or advice if a type other than `target` would store it exactly.
pub(crate) fn advice(steps: &[Step<'_>], target: DType) -> Result<Option<Notice>> {
    let Some(matrix) = largest_matrix(steps) else { return first_ruined(quantized(steps)) };
    // A container may have given way to Q2_0, and a notice says so already.
    let used = if is_container(target) && matrix.to == DType::Q2_0 { DType::Q2_0 } else { target };
    if !(is_low_bit(used) && is_exact(matrix.tensor, used)?) {
        for dtype in [DType::Q1_0, DType::Q2_0] {
            if is_exact(matrix.tensor, dtype)? {
                return Ok(Some(Notice::TrainedFor { dtype, is_kept: bits(matrix.to) >= bits(dtype) }));
            }
        }
    }
    first_ruined(quantized(steps))
}

/// Whether plain rounding would change the layers' matrices.
#[cfg(feature = "cpu")]
pub(crate) fn loses_in_rounding(steps: &[Step<'_>]) -> Result<bool> {
    largest_matrix(steps).map_or(Ok(false), |matrix| Ok(!is_exact(matrix.tensor, matrix.to)?))
}

/// The tensors that are rounded to a quantized type.
pub(crate) fn quantized<'a>(steps: &'a [Step<'a>]) -> impl Iterator<Item = &'a Step<'a>> {
    steps.iter().filter(|step| step.rounds() && step.to.is_quantized())
}

fn largest_matrix<'a>(steps: &'a [Step<'a>]) -> Option<&'a Step<'a>> {
    quantized(steps).filter(|step| step.name.contains("blk.")).max_by_key(|step| step.tensor.value_count())
}

/// A warning about the first of these steps that rounding ruins.
pub(crate) fn first_ruined<'a>(steps: impl Iterator<Item = &'a Step<'a>>) -> Result<Option<Notice>> {
    for step in steps {
        if let Some(relative_error) = ruin(step.tensor, step.to)? {
            return Ok(Some(Notice::Ruinous { tensor: step.name.to_owned(), dtype: step.to, relative_error }));
        }
    }
    Ok(None)
}
