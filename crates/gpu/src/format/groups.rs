//! Blocks of any type as plain codes and scales, for backends whose layout a vendor's library dictates.

use brisq_quant::tables::mxfp4_half_scale;
use half::f16;
use tensor_ir::DType;

use super::pack::Row;
use super::{Format, Scale, Subscales, blocks};

/// Weights in groups of [`Format::group_len`]. A value is `scale·level − min`, with its code's [level](super::Levels).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Groups {
    /// One for each value.
    pub codes: Vec<u8>,
    /// One for each group.
    pub scales: Vec<f32>,
    /// One for each group, or none if the type has no mins.
    pub mins: Vec<f32>,
}

impl Format {
    /// The consecutive values that have the same scale and subscale.
    pub fn group_len(&self) -> usize {
        match self.subscales {
            Subscales::None => self.scale_len,
            Subscales::Byte | Subscales::ByteWithMin => 32,
            Subscales::Halves | Subscales::HalvesWithMins => 16,
        }
    }
}

impl Groups {
    /// Takes whole blocks in GGUF's layout apart, unless their type isn't quantized.
    pub fn new(dtype: DType, bytes: &[u8]) -> Option<Self> {
        let (format, mut row) = (Format::of(dtype).filter(Format::is_quantized)?, Row::default());
        match format.grid {
            Some(grid) => grid.expand(bytes, format.subscales, &mut row),
            None => blocks::unpack(dtype, bytes, &mut row),
        }
        let mut codes = spread(&row.low, format.low_bits);
        codes
            .iter_mut()
            .zip(spread(&row.high, format.high_bits))
            .for_each(|(code, top)| *code |= top << format.low_bits);

        let (mut scales, mut mins) = (Vec::new(), Vec::new());
        let half = |index: usize| f16::from_le_bytes([row.scales[2 * index], row.scales[2 * index + 1]]).to_f32();
        let shared = format.scale_len / format.group_len();
        for group in 0..codes.len() / format.group_len() {
            let cell = group / shared;
            let (d, d_min) = match format.scale {
                Scale::HalfWithMin => (half(2 * cell), Some(half(2 * cell + 1))),
                Scale::Float => (f32::from_bits(blocks::word(&row.scales, 4 * cell)), None),
                Scale::Exponent => (mxfp4_half_scale(row.scales[cell]), None),
                Scale::Half | Scale::None => (half(cell), None),
            };
            let (s, m) = match format.subscales {
                Subscales::None => (1, 1),
                Subscales::Byte | Subscales::Halves => (row.subscales[group], 0),
                Subscales::ByteWithMin => (row.subscales[2 * group], row.subscales[2 * group + 1]),
                Subscales::HalvesWithMins => (row.subscales[group] & 15, row.subscales[group] >> 4),
            };
            scales.push(d * f32::from(s.cast_signed()));
            mins.extend(d_min.map(|d_min| d_min * f32::from(m)));
        }
        Some(Self { codes, scales, mins })
    }
}

/// A plane's codes, with a byte for each.
fn spread(plane: &[u8], bits: usize) -> Vec<u8> {
    fn quads<const BITS: usize, const QUADS: usize>(plane: &[u8]) -> Vec<u8> {
        let quad =
            |word: u32, index: usize| ((word >> (index * BITS)) & (((1 << BITS) - 1) * 0x0101_0101)).to_le_bytes();
        let words = plane.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
        let quads: Vec<[[u8; 4]; QUADS]> = words.map(|word| std::array::from_fn(|index| quad(word, index))).collect();
        quads.into_flattened().into_flattened()
    }
    match bits {
        1 => quads::<1, 8>(plane),
        2 => quads::<2, 4>(plane),
        4 => quads::<4, 2>(plane),
        _ => plane.to_vec(),
    }
}
