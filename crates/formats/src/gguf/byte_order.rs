//! Turns the tensors of big-endian files into the little-endian ones that everything else expects.

use crate::error::{Error, Result, printable};
use crate::tensor::Tensor;

pub(super) fn to_little_endian(name: &str, stored: Tensor) -> Result<Tensor> {
    let dtype = stored.dtype();
    if !brisq_quant::has_big_endian_form(dtype) {
        let name = printable(name);
        return Err(Error::new(format!(
            "the tensor {name} is {dtype}, which has no big-endian form; use the little-endian file"
        )));
    }
    let dims = stored.dims().to_vec();
    Tensor::lazy(dtype, &dims, move || {
        let mut bytes = stored.data()?.to_vec();
        brisq_quant::swap_byte_order(dtype, &mut bytes).map_err(|error| Error::new(error.to_string()))?;
        Ok(bytes.into())
    })
}
