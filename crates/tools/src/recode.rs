//! Changes the type of one tensor, and checks its values on the way.

use brisq_formats::{Error, Result, Tensor};
use rayon::prelude::*;
use tensor_ir::{Bytes, DType};

/// Values for one task: a whole number of every type's blocks, and small enough to stay in cache.
const CHUNK_VALUES: usize = 16 << 10;

/// No type or scale overflows on values up to the largest f16.
const ALWAYS_IN_RANGE: f32 = 65_504.0;

const SAMPLED_ROWS: usize = 64;

/// The bytes of `tensor` as `to`, whose block must divide its rows.
pub(crate) fn recode(name: &str, tensor: &Tensor, to: DType) -> Result<Bytes> {
    let (from, input) = (tensor.dtype(), tensor.data()?);
    let chunk_bytes = |dtype: DType| CHUNK_VALUES / dtype.block_len() * dtype.block_bytes();
    let chunks = input.par_chunks(chunk_bytes(from));
    let in_tensor = |fault: Fault| fault.explain(name, to);

    if from == to || (from, to) == (DType::PQ2_0, DType::Q2_0) {
        chunks.try_for_each(|chunk| decode_finite(from, chunk).map(drop)).map_err(in_tensor)?;
        return if from == to { Ok(input) } else { Ok(brisq_quant::pq2_0_to_q2_0(&input).map_err(codec)?.into()) };
    }
    let mut output = vec![0; tensor.value_count() / to.block_len() * to.block_bytes()];
    let pairs = chunks.zip(output.par_chunks_mut(chunk_bytes(to)));
    pairs.try_for_each(|(input, output)| recode_chunk(from, input, to, output)).map_err(in_tensor)?;
    Ok(output.into())
}

fn recode_chunk(from: DType, input: &[u8], to: DType, output: &mut [u8]) -> Result<(), Fault> {
    let values = decode_finite(from, input)?;
    brisq_quant::encode(to, &values, output).map_err(Fault::Codec)?;
    let peak = values.iter().fold(0.0_f32, |peak, value| peak.max(value.abs()));
    if peak > ALWAYS_IN_RANGE && decode_finite(to, output).is_err() {
        return Err(Fault::TooLarge(peak));
    }
    Ok(())
}

fn decode_finite(dtype: DType, bytes: &[u8]) -> Result<Vec<f32>, Fault> {
    let values = brisq_quant::decode_to_vec(dtype, bytes).map_err(Fault::Codec)?;
    // A fold has no early exit, so it vectorizes.
    let all_finite = values.iter().fold(true, |all, value| all & value.is_finite());
    if all_finite { Ok(values) } else { Err(Fault::NotFinite) }
}

enum Fault {
    NotFinite,
    TooLarge(f32),
    Codec(brisq_quant::Error),
}

impl Fault {
    fn explain(self, name: &str, to: DType) -> Error {
        match self {
            Self::NotFinite => Error::new(format!(
                "the tensor {name} holds NaN or infinite weights, so the model is damaged; download or export it again"
            )),
            Self::TooLarge(peak) => Error::new(format!(
                "the tensor {name} holds a weight of size {peak:e}, which overflows {to}; write BF16 or F32"
            )),
            Self::Codec(error) => codec(error),
        }
    }
}

fn codec(error: brisq_quant::Error) -> Error {
    Error::new(error.to_string())
}

/// The norm of the error from rounding `tensor` to `to`, over the norm of its weights, on evenly spaced rows.
pub(crate) fn sampled_error(tensor: &Tensor, to: DType) -> Result<f64> {
    let (from, data) = (tensor.dtype(), tensor.data()?);
    let rows = data.chunks_exact((tensor.row_len() / from.block_len() * from.block_bytes()).max(1));
    let stride = rows.len().div_ceil(SAMPLED_ROWS).max(1);
    let (mut error, mut energy) = (0.0, 0.0);
    for row in rows.step_by(stride) {
        let values = brisq_quant::decode_to_vec(from, row).map_err(codec)?;
        let blocks = brisq_quant::encode_to_vec(to, &values).map_err(codec)?;
        for (&value, rounded) in values.iter().zip(brisq_quant::decode_to_vec(to, &blocks).map_err(codec)?) {
            error += f64::from(value - rounded).powi(2);
            energy += f64::from(value).powi(2);
        }
    }
    Ok(if energy > 0.0 { (error / energy).sqrt() } else { 0.0 })
}
