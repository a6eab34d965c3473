//! Random weights of every type, made as bytes so that they use codes that no encoder would choose.

use brisq_quant::ScaleFields;
use tensor_ir::{DType, Error, Result};

use crate::random::Random;

/// Bytes that make a row of each type's largest or smallest codes, where narrow sums overflow.
const EXTREME_BYTES: [u8; 6] = [0xFF, 0x00, 0x80, 0x7F, 0x77, 0x88];

/// A matrix of random codes and scales of either sign. If it has rows to spare, some hold a single extreme code, and
/// one has scales of zero.
pub(crate) fn arbitrary(random: &mut Random, dtype: DType, rows: usize, cols: usize) -> Result<Vec<u8>> {
    if !dtype.is_quantized() {
        return rounded(dtype, &random.floats(rows * cols, -1.0, 1.0));
    }
    let scales = brisq_quant::scale_fields(dtype).map_err(|error| Error::invalid(error.to_string()))?;
    let special = if rows > 2 * EXTREME_BYTES.len() { EXTREME_BYTES.len() + 1 } else { 0 };
    let mut bytes = Vec::new();
    for rank in random.shuffled(0..rows) {
        let fill = EXTREME_BYTES.get(rank).filter(|_| rank < special);
        for _ in 0..cols / dtype.block_len() {
            let mut block: Vec<u8> =
                (0..dtype.block_bytes()).map(|_| fill.copied().unwrap_or(random.bits() as u8)).collect();
            set_scales(random, &mut block, scales, rank + 1 == special);
            bytes.extend(block);
        }
    }
    Ok(bytes)
}

/// A matrix of -1, 0 and 1 times a scale for every 256 or 128, as training makes them. The first two rows have a single
/// sign, and some runs of 64 are all zeros.
pub(crate) fn ternary(random: &mut Random, dtype: DType, rows: usize, cols: usize) -> Result<Vec<u8>> {
    let mut values = vec![0.0; rows * cols];
    for (row, values) in values.chunks_mut(cols).enumerate() {
        let signs: &[f32] = [&[1.0][..], &[-1.0], &[-1.0, 0.0, 1.0]][row.min(2)];
        for block in values.chunks_mut(dtype.block_len().max(128)) {
            let scale = (1 + random.below(255)) as f32 / 4096.0;
            for run in block.chunks_mut(64) {
                if row < 2 || random.below(8) > 0 {
                    run.fill_with(|| scale * random.pick(signs));
                }
            }
        }
    }
    rounded(dtype, &values)
}

/// `values` in a type that has an encoder.
pub(crate) fn rounded(dtype: DType, values: &[f32]) -> Result<Vec<u8>> {
    brisq_quant::encode_to_vec(dtype, values).map_err(|error| Error::invalid(error.to_string()))
}

/// Gives a block scales like those of trained weights. Only F16 scales are ever made zero.
fn set_scales(random: &mut Random, block: &mut [u8], scales: ScaleFields, zero: bool) {
    // A sign, and a magnitude from 2⁻⁸ to 2⁻⁶.
    let mut half = || if zero { 0 } else { (random.bits() as u16 & 0x87FF) + 0x1C00 };
    match scales {
        ScaleFields::None => {}
        ScaleFields::F16(offsets) => {
            for &offset in offsets {
                block[offset..offset + 2].copy_from_slice(&half().to_le_bytes());
            }
        }
        ScaleFields::F16InHighNibbles(offsets) => {
            let scale = half();
            for (nibble, offset) in offsets.into_iter().enumerate() {
                block[offset] = (block[offset] & 0x0F) | (((scale >> (4 * nibble)) as u8) << 4);
            }
        }
        ScaleFields::E8M0(offsets) => offsets.iter().for_each(|&offset| block[offset] = 120 + random.below(4) as u8),
        ScaleFields::E4M3(offsets) => offsets.iter().for_each(|&offset| block[offset] = 0x1E + random.below(4) as u8),
    }
}
