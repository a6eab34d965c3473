//! Small tensors as plain numbers.

use brisq_formats::Tensor;
use tensor_ir::{Bytes, DType};

use crate::{Error, Result};

pub(crate) fn decode(tensor: &Tensor) -> Result<Vec<f32>> {
    brisq_quant::decode_to_vec(tensor.dtype(), &tensor.data()?).map_err(|error| Error::new(error.to_string()))
}

/// An F32 tensor of `change` of each value, computed when it's asked for.
pub(crate) fn map(tensor: &Tensor, change: impl Fn(f32) -> f32 + Send + Sync + 'static) -> Result<Tensor> {
    let original = tensor.clone();
    Tensor::lazy(DType::F32, tensor.dims(), move || {
        Ok(Bytes::from_f32(&decode(&original)?.into_iter().map(&change).collect::<Vec<_>>()))
    })
}

pub(crate) fn to_f32(tensor: &Tensor) -> Result<Tensor> {
    if tensor.dtype() == DType::F32 { Ok(tensor.clone()) } else { map(tensor, |value| value) }
}
