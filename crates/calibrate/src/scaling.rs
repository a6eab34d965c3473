//! Multiplies a norm's weights, or a rounded matrix's rows, without rounding anything again.

use brisq_formats::Tensor;
use brisq_quant::ScaleFields;
use half::f16;
use rayon::prelude::*;
use tensor_ir::DType;

use crate::error::{Error, Result};
use crate::rows::lazy;

pub(crate) fn is_vector(tensor: &Tensor) -> bool {
    tensor.value_count() == tensor.row_len()
}

/// Whether [`scaled`] takes the tensor.
pub(crate) fn can_scale(tensor: &Tensor) -> bool {
    is_vector(tensor) || scale_fields(tensor.dtype()).is_some()
}

/// A vector with each value times its factor, or a quantized matrix with each row's scales times its factor.
pub(crate) fn scaled(tensor: &Tensor, factors: Vec<f32>) -> Result<Tensor> {
    let dtype = tensor.dtype();
    if is_vector(tensor) {
        let values = brisq_quant::decode_to_vec(dtype, &tensor.data()?)?;
        let values = Vec::from_iter(values.iter().zip(factors).map(|(value, factor)| value * factor));
        return Ok(Tensor::from_f32(&values).reshape(tensor.dims())?);
    }
    let fields = scale_fields(dtype).ok_or_else(|| Error::unfit(format!("{dtype} has no scales to change")))?;
    let original = tensor.clone();
    lazy(dtype, tensor.dims(), move || {
        let mut bytes = original.data()?.to_vec();
        bytes.par_chunks_mut(original.byte_len() / factors.len()).zip(&factors).for_each(|(row, factor)| {
            for block in row.chunks_exact_mut(dtype.block_bytes()) {
                for &at in fields {
                    let scale = f16::from_le_bytes([block[at], block[at + 1]]).to_f32() * factor;
                    let scale = scale.clamp(f16::MIN.to_f32(), f16::MAX.to_f32());
                    block[at..][..2].copy_from_slice(&f16::from_f32(scale).to_le_bytes());
                }
            }
        });
        Ok(bytes)
    })
}

fn scale_fields(dtype: DType) -> Option<&'static [usize]> {
    if let Ok(ScaleFields::F16(fields)) = brisq_quant::scale_fields(dtype) { Some(fields) } else { None }
}
