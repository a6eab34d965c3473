//! Random weights of every type, made as bytes so that they use codes that no encoder would choose.

use tensor_ir::{DType, Error, Result};

use crate::random::Random;

/// Bytes that make a row of each type's largest or smallest codes, where narrow sums overflow.
const EXTREME_BYTES: [u8; 6] = [0xFF, 0x00, 0x80, 0x7F, 0x77, 0x88];

/// Where a block keeps its scales. Every other byte of it may hold anything.
enum Scales {
    /// F16 numbers at these offsets.
    Halves(&'static [usize]),
    /// One F16, in the high nibbles of the block's last four 16-bit words.
    Scattered,
    /// Small floats in this many leading bytes, which are sane from this byte value up.
    Bytes { count: usize, lowest: u8 },
}

fn scales(dtype: DType) -> Result<Scales> {
    use DType::*;
    Ok(match dtype {
        Q1_0 | Q2_0 | PQ2_0 | Q4_0 | Q5_0 | Q8_0 => Scales::Halves(&[0]),
        IQ1_S | IQ2_XXS | IQ2_XS | IQ2_S | IQ3_XXS | IQ3_S | IQ4_NL | IQ4_XS => Scales::Halves(&[0]),
        Q4_1 | Q5_1 | Q4_K | Q5_K => Scales::Halves(&[0, 2]),
        Q2_K => Scales::Halves(&[80, 82]),
        Q3_K => Scales::Halves(&[108]),
        Q6_K => Scales::Halves(&[208]),
        PTQ1_0 => Scales::Halves(&[26]),
        TQ1_0 => Scales::Halves(&[52]),
        TQ2_0 => Scales::Halves(&[64]),
        IQ1_M => Scales::Scattered,
        MXFP4 => Scales::Bytes { count: 1, lowest: 120 },
        NVFP4 => Scales::Bytes { count: 4, lowest: 0x1E },
        _ => return Err(Error::invalid(format!("the suite can't make blocks of {dtype}"))),
    })
}

/// A matrix of random codes and scales of either sign. If it has rows to spare, some hold a single extreme code, and
/// one has scales of zero.
pub(crate) fn arbitrary(random: &mut Random, dtype: DType, rows: usize, cols: usize) -> Result<Vec<u8>> {
    if !dtype.is_quantized() {
        return rounded(dtype, &random.floats(rows * cols, -1.0, 1.0));
    }
    let scales = scales(dtype)?;
    let special = if rows > 2 * EXTREME_BYTES.len() { EXTREME_BYTES.len() + 1 } else { 0 };
    let mut bytes = Vec::new();
    for rank in random.shuffled(0..rows) {
        let fill = EXTREME_BYTES.get(rank).filter(|_| rank < special);
        for _ in 0..cols / dtype.block_len() {
            let mut block: Vec<u8> =
                (0..dtype.block_bytes()).map(|_| fill.copied().unwrap_or(random.bits() as u8)).collect();
            set_scales(random, &mut block, &scales, rank + 1 == special);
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

fn set_scales(random: &mut Random, block: &mut [u8], scales: &Scales, zero: bool) {
    // A sign, and a magnitude from 2⁻⁸ to 2⁻⁶.
    let mut half = || if zero { 0 } else { (random.bits() as u16 & 0x87FF) + 0x1C00 };
    match *scales {
        Scales::Halves(offsets) => {
            for &offset in offsets {
                block[offset..offset + 2].copy_from_slice(&half().to_le_bytes());
            }
        }
        Scales::Scattered => {
            let scale = half();
            for (nibble, word) in block.rchunks_mut(2).take(4).rev().enumerate() {
                word[1] = (word[1] & 0x0F) | (((scale >> (4 * nibble)) as u8) << 4);
            }
        }
        Scales::Bytes { count, lowest } => block[..count].fill_with(|| lowest + random.below(4) as u8),
    }
}
