//! Turns the tensors of big-endian files into the little-endian ones that everything else expects.

use tensor_ir::DType;

use crate::error::{Error, Result, printable};
use crate::tensor::Tensor;

/// The offset and width of each field of a block that is wider than a byte. `None` for the types that have no
/// big-endian form, because llama.cpp's `gguf_convert_endian` defines none.
fn wide_fields(dtype: DType) -> Option<&'static [(usize, usize)]> {
    use DType::*;
    Some(match dtype {
        MXFP4 | NVFP4 => &[],
        F32 | I32 => &[(0, 4)],
        F16 | BF16 | Q1_0 | Q2_0 | PQ2_0 | Q4_0 | Q8_0 | IQ4_NL => &[(0, 2)],
        Q4_1 | Q4_K | Q5_K | IQ4_XS => &[(0, 2), (2, 2)],
        Q5_0 => &[(0, 2), (2, 4)],
        Q5_1 => &[(0, 2), (2, 2), (4, 4)],
        Q2_K => &[(80, 2), (82, 2)],
        Q3_K => &[(108, 2)],
        Q6_K => &[(208, 2)],
        PTQ1_0 => &[(26, 2)],
        TQ1_0 => &[(52, 2)],
        TQ2_0 => &[(64, 2)],
        _ => return None,
    })
}

pub(super) fn to_little_endian(name: &str, stored: Tensor) -> Result<Tensor> {
    let (dtype, dims) = (stored.dtype(), stored.dims().to_vec());
    let Some(fields) = wide_fields(dtype) else {
        let name = printable(name);
        return Err(Error::new(format!(
            "the tensor {name} is {dtype}, which has no big-endian form; use the little-endian file"
        )));
    };
    if fields.is_empty() {
        return Ok(stored);
    }
    Tensor::lazy(dtype, &dims, move || {
        let mut bytes = stored.data()?.to_vec();
        for block in bytes.chunks_exact_mut(dtype.block_bytes()) {
            fields.iter().for_each(|&(offset, width)| block[offset..offset + width].reverse());
        }
        Ok(bytes.into())
    })
}
