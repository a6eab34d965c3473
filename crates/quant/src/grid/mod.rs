//! One block's scales, and so the values that each of its positions can take.

mod levels;
mod search;
mod trial;
mod two_level;

use half::f16;
pub(crate) use levels::Levels;
use tensor_ir::DType;
use trial::{Group, Line};

use crate::bits::inverse;
use crate::{Error, codecs};

pub(crate) const MAX_BLOCK: usize = 256;
const MAX_GROUPS: usize = 16;

/// The least weight of a value, as a share of the block's greatest, so that no value is free to be anything.
const WEIGHT_FLOOR: f32 = 1e-6;

/// What a codec tells the searches about its format.
#[derive(Debug)]
pub(crate) struct Format {
    pub(crate) levels: Levels,
    pub(crate) scaling: Scaling,
    /// Lays out a block from its scales and one code for each value.
    pub(crate) pack: fn(&Scales, &[u8], &mut [u8]),
}

/// How a level becomes a value.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Scaling {
    /// `d * level`.
    Scale,
    /// `d * level - d_min`.
    ScaleAndMin,
    /// `d * scale * level`, with a scale from `-limit` to `limit - 1` for each `len` values.
    GroupScales { len: usize, limit: f32 },
    /// `d * scale * level - d_min * min`, with a scale and a min from 0 to `most` for each `len` values.
    GroupScalesAndMins { len: usize, most: f32 },
}

/// A block's stored numbers, other than its codes. An f16 holds `d` and `d_min` exactly.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Scales {
    pub(crate) d: f32,
    pub(crate) d_min: f32,
    pub(crate) scales: [i8; MAX_GROUPS],
    pub(crate) mins: [u8; MAX_GROUPS],
}

impl Scales {
    fn of_one_group(line: Line) -> Self {
        Self { d: to_f16(line.step), d_min: to_f16(-line.offset), scales: [1; MAX_GROUPS], mins: [1; MAX_GROUPS] }
    }
}

/// The scales of one block of a quantized type. Choosing them, rounding and writing are separate steps, so that a
/// caller can carry each value's error over to the next ones.
///
/// ```
/// use brisq_quant::Grid;
/// use tensor_ir::DType;
///
/// let values: Vec<f32> = (0..32).map(|i| (i as f32).sin()).collect();
/// let grid = Grid::fit(DType::Q5_0, &values, None)?;
/// let (codes, rounded): (Vec<u8>, Vec<f32>) = (0..32).map(|i| grid.round(i, values[i])).unzip();
/// let mut block = [0; 22];
/// grid.write(&codes, &mut block);
/// assert_eq!(brisq_quant::decode_to_vec(DType::Q5_0, &block)?, rounded);
/// # Ok::<(), brisq_quant::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    dtype: DType,
    format: &'static Format,
    scales: Scales,
    /// A value's index shifted by this is its group.
    group_shift: u32,
    lines: [Line; MAX_GROUPS],
    inverse_steps: [f32; MAX_GROUPS],
}

impl Grid {
    /// Searches for the scales that round exactly one block of `values` with the least squared error, each error
    /// weighted by the value's `importance`. Only the ratios of the importances matter.
    pub fn fit(dtype: DType, values: &[f32], importance: Option<&[f32]>) -> Result<Self, Error> {
        let format = codecs::of(dtype).and_then(|codec| codec.format).ok_or(Error::NoGrid(dtype))?;
        if values.len() != dtype.block_len() {
            return Err(Error::Length { dtype, values: values.len(), bytes: dtype.block_bytes() });
        }
        let weights = &mut [1.0; MAX_BLOCK][..values.len()];
        if let Some(importance) = importance {
            crate::check_importance(values, importance)?;
            normalize(importance, weights);
        }
        let block = Group { levels: format.levels, values, weights };
        let scales = match format.scaling {
            Scaling::Scale => Scales::of_one_group(Line { step: search::best_step(block), offset: 0.0 }),
            Scaling::ScaleAndMin => Scales::of_one_group(search::best_line(block, f32::INFINITY)),
            Scaling::GroupScales { len, limit } => {
                two_level::fit(block, len, Levels::Integers(-limit, limit - 1.0), false)
            }
            Scaling::GroupScalesAndMins { len, most } => two_level::fit(block, len, Levels::Integers(0.0, most), true),
        };
        Ok(Self::new(dtype, format, scales))
    }

    /// The grid whose scale is `d`, rounded to an f16, for a type whose block has one scale and nothing else: Q1_0,
    /// a [ternary container](crate::ternary::is_container), Q4_0, IQ4_NL, Q5_0 or Q8_0.
    pub fn with_scale(dtype: DType, d: f32) -> Result<Self, Error> {
        let format = codecs::of(dtype).and_then(|codec| codec.format).ok_or(Error::NoGrid(dtype))?;
        match format.scaling {
            Scaling::Scale => Ok(Self::new(dtype, format, Scales::of_one_group(Line { step: d, offset: 0.0 }))),
            _ => Err(Error::SeveralScales(dtype)),
        }
    }

    fn new(dtype: DType, format: &'static Format, scales: Scales) -> Self {
        let group_len = match format.scaling {
            Scaling::Scale | Scaling::ScaleAndMin => dtype.block_len(),
            Scaling::GroupScales { len, .. } | Scaling::GroupScalesAndMins { len, .. } => len,
        };
        let (mut lines, mut inverse_steps) = ([Line::default(); MAX_GROUPS], [0.0; MAX_GROUPS]);
        for group in 0..dtype.block_len() / group_len {
            let step = scales.d * f32::from(scales.scales[group]);
            lines[group] = Line { step, offset: -(scales.d_min * f32::from(scales.mins[group])) };
            inverse_steps[group] = inverse(step);
        }
        Self { dtype, format, scales, group_shift: group_len.ilog2(), lines, inverse_steps }
    }

    /// The block's `d`: its one scale, or the unit of its groups' scales.
    pub fn scale(&self) -> f32 {
        self.scales.d
    }

    /// The code nearest to `value` at position `index` of the block, and exactly the value that it decodes to.
    /// Code 0 is the format's lowest level, and each next code is the next level.
    #[inline]
    pub fn round(&self, index: usize, value: f32) -> (u8, f32) {
        let group = (index >> self.group_shift) % MAX_GROUPS;
        let Line { step, offset } = self.lines[group];
        let (code, level) = self.format.levels.nearest((value - offset) * self.inverse_steps[group]);
        (code, step * level + offset)
    }

    /// Writes the block that has these scales, and the `codes` that [`round`](Self::round) gave.
    ///
    /// # Panics
    ///
    /// If `codes` or `block` is not as long as one block's.
    pub fn write(&self, codes: &[u8], block: &mut [u8]) {
        let dtype = self.dtype;
        assert_eq!((codes.len(), block.len()), (dtype.block_len(), dtype.block_bytes()), "not one {dtype} block");
        (self.format.pack)(&self.scales, codes, block);
    }
}

/// Fits, rounds and writes each block. The lengths agree.
pub(crate) fn encode(dtype: DType, values: &[f32], importance: Option<&[f32]>, bytes: &mut [u8]) -> Result<(), Error> {
    let len = dtype.block_len();
    let mut codes = [0; MAX_BLOCK];
    for (index, (values, block)) in values.chunks(len).zip(bytes.chunks_mut(dtype.block_bytes())).enumerate() {
        let grid = Grid::fit(dtype, values, importance.map(|importance| &importance[index * len..][..len]))?;
        for (index, (code, &value)) in codes.iter_mut().zip(values).enumerate() {
            *code = grid.round(index, value).0;
        }
        grid.write(&codes[..len], block);
    }
    Ok(())
}

/// Scales `importance` to at most 1. If it says nothing, as when it is all zeros, `weights` stay as they are.
fn normalize(importance: &[f32], weights: &mut [f32]) {
    let greatest = importance.iter().fold(0.0, |most, &value| if value > most { value } else { most });
    if greatest.is_normal() {
        let inverse = 1.0 / greatest;
        for (weight, importance) in weights.iter_mut().zip(importance) {
            *weight = (importance * inverse).max(WEIGHT_FLOOR);
        }
    }
}

fn to_f16(value: f32) -> f32 {
    f16::from_f32(value).to_f32()
}
