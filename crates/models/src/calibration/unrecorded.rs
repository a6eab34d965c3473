//! Files that version 0.1.0 calibrated, which have no record.

use brisq_formats::{Source, Tensor};
use tensor_ir::DType;

use super::{CalibrationRecord, VERSION};
use crate::{Error, Hadamard, Result};

impl CalibrationRecord {
    /// Gives a record to a model that version 0.1.0 seems to have centred. Only its types show that, so this must come
    /// before they change.
    pub fn infer_in(source: &mut Source) -> Result<()> {
        if source.metadata.get::<u32>(VERSION)?.is_some() {
            return Ok(());
        }
        let record = Self::inferred(source)?;
        if !record.is_empty() {
            record.describe_in(&mut source.metadata);
        }
        Ok(())
    }

    /// What can be told of a model that has no record.
    pub(crate) fn inferred(source: &Source) -> Result<Self> {
        Ok(Self { perhaps_centred: perhaps_centred(source)?, ..Self::default() })
    }
}

/// Version 0.1.0 centred only rotated Q2_0 matrices. Those of a model that was trained rotated are ternary.
fn perhaps_centred(source: &Source) -> Result<Vec<String>> {
    // A rotation that can't be read isn't one of that version's, and needn't stop a tool that only copies its keys.
    let rotation = Hadamard::read(source).unwrap_or_default();
    let Some(rotation) = rotation.filter(|rotation| rotation.block() >= CalibrationRecord::CENTRING_PERIOD) else {
        return Ok(Vec::new());
    };
    let is_q2_0 = |name: &str| source.get(name).map(|tensor| tensor.dtype() == DType::Q2_0);
    let mut names = rotation.matrices;
    names.retain(|name| is_q2_0(name) == Some(true));
    match names.first() {
        Some(name) if !starts_ternary(source.tensor(name)?)? => {}
        _ => return Ok(Vec::new()),
    }
    // Centring needs a norm or a gate before the matrix, and Q2_0 in all the matrices that share its input.
    names.retain(|name| {
        let values = name.replace("attn_q.", "attn_v.").replace("attn_k.", "attn_v.");
        !name.contains("attn_output.") && is_q2_0(&values) != Some(false)
    });
    Ok(Vec::from_iter(names))
}

/// Whether each of a matrix's first blocks has one magnitude besides zero.
fn starts_ternary(matrix: &Tensor) -> Result<bool> {
    const BLOCKS: usize = 256;
    let dtype = matrix.dtype();
    let bytes = matrix.data()?;
    let sample = &bytes[..bytes.len().min(BLOCKS * dtype.block_bytes())];
    let values = brisq_quant::decode_to_vec(dtype, sample).map_err(|error| Error::new(error.to_string()))?;
    Ok(values.chunks(dtype.block_len()).all(|block| {
        let largest = block.iter().fold(0.0, |largest: f32, value| largest.max(value.abs()));
        block.iter().all(|&value| value == 0.0 || value.abs() == largest)
    }))
}
