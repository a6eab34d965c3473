//! Moves weights into the ternary containers without changing a value.
//!
//! ```
//! use brisq_quant::ternary;
//! use tensor_ir::DType;
//!
//! let weights = [0.5, 0.0, -0.5, 0.5].repeat(32);
//! let narrow = brisq_quant::encode_to_vec(DType::Q2_0, &weights)?;
//! let mut dense = [0; 28];
//! ternary::convert(DType::Q2_0, &narrow, DType::PTQ1_0, &mut dense)?;
//! assert_eq!(brisq_quant::decode_to_vec(DType::PTQ1_0, &dense)?, weights);
//! # Ok::<(), brisq_quant::Error>(())
//! ```

use std::fmt;

use half::f16;
use tensor_ir::DType;

use crate::grid::{MAX_BLOCK, Scales};
use crate::{Error, check_lengths, codecs};

/// The code whose value is twice the scale.
const FOURTH_CODE: u8 = 3;

/// Why a container can't hold some weights exactly. `Display` gives the words to show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mismatch {
    /// Q2_0 holds them, but its blocks have different scales where the container has one.
    Scales,
    /// Q2_0 holds them only with its fourth code, which the container lacks.
    FourthCode,
    /// No container holds them.
    Values,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Scales => "neighbouring blocks have different scales",
            Self::FourthCode => "some weights use a fourth code, for twice the scale",
            Self::Values => "some weights are not -1, 0 or 1 times an F16 scale",
        })
    }
}

/// Whether a value of this type is `(code - 1) * d`: Q2_0, PQ2_0, PTQ1_0, TQ1_0 or TQ2_0.
pub fn is_container(dtype: DType) -> bool {
    codecs::of(dtype).and_then(|codec| codec.unpacker).is_some()
}

/// Rewrites `input`, which may be of any type, as blocks of the container `to` that have exactly the same values.
/// Codes and scales are kept wherever `to` can keep them.
///
/// Fails with [`Error::Inexact`] if there are no such blocks, and `output` is then partly written.
pub fn convert(from: DType, input: &[u8], to: DType, output: &mut [u8]) -> Result<(), Error> {
    let format = codecs::of(to).and_then(|codec| codec.format).ok_or(Error::NotTernary(to))?;
    check_lengths(to, value_count(from, input), output.len())?;
    let mut blocks = output.chunks_exact_mut(to.block_bytes());
    for_each_block(from, input, to, |d, codes| {
        if let Some(block) = blocks.next() {
            (format.pack)(&Scales { d, ..Scales::default() }, codes, block);
        }
    })
}

/// Fails as [`convert`] would, in less time.
pub fn check(from: DType, input: &[u8], to: DType) -> Result<(), Error> {
    for_each_block(from, input, to, |_, _| {})
}

/// Gives the scale and the codes of each block of `to`, in order.
fn for_each_block(from: DType, input: &[u8], to: DType, mut visit: impl FnMut(f32, &[u8])) -> Result<(), Error> {
    if !is_container(to) {
        return Err(Error::NotTernary(to));
    }
    let decode = codecs::of(from).ok_or(Error::NoDecoder(from))?.decoder;
    let value_count = value_count(from, input);
    check_lengths(from, value_count, input.len())?;
    check_lengths(to, value_count, value_count / to.block_len() * to.block_bytes())?;

    // A run is a whole number of blocks in both types.
    let run_len = from.block_len().max(to.block_len());
    let codes = &mut [0; MAX_BLOCK][..run_len];
    let values = &mut [0.0; MAX_BLOCK][..run_len];
    for run in input.chunks_exact(run_len / from.block_len() * from.block_bytes()) {
        let shared = unpack_with_one_scale(from, run, codes);
        if let Some(d) = shared.filter(|_| has_fourth_code(to) || !uses_fourth_code(codes)) {
            codes.chunks_exact(to.block_len()).for_each(|codes| visit(d, codes));
            continue;
        }
        // Going by the values also joins scales of opposite signs, and passes over those of blocks of zeros.
        decode(run, values);
        for values in values.chunks_exact(to.block_len()) {
            let codes = &mut codes[..values.len()];
            let d = fit(values, has_fourth_code(to), codes).ok_or_else(|| Error::Inexact(mismatch(values, to)))?;
            visit(d, codes);
        }
    }
    Ok(())
}

/// The scale of a run, if its blocks are of a container and all have the same finite one.
fn unpack_with_one_scale(dtype: DType, run: &[u8], codes: &mut [u8]) -> Option<f32> {
    let unpack = codecs::of(dtype).and_then(|codec| codec.unpacker)?;
    let blocks = run.chunks_exact(dtype.block_bytes()).zip(codes.chunks_exact_mut(dtype.block_len()));
    let mut scales = blocks.map(|(block, codes)| unpack(block, codes));
    let first = scales.next()?;
    (first.is_finite() && scales.all(|d| d == first)).then_some(first)
}

/// The scale for which `values` are exactly the `codes` that this fills in, if there is one.
fn fit(values: &[f32], may_use_fourth_code: bool, codes: &mut [u8]) -> Option<f32> {
    // Magnitudes are ordered as their bits are, and a maximum of integers vectorizes.
    let largest = f32::from_bits(values.iter().fold(0, |largest, value| largest.max(value.abs().to_bits())));
    let scales = [largest, largest / 2.0, -largest / 2.0];
    let allowed = if may_use_fourth_code { &scales[..] } else { &scales[..1] };
    allowed.iter().copied().find(|&d| is_finite_f16(d) && find_codes(values, d, codes))
}

fn find_codes(values: &[f32], d: f32, codes: &mut [u8]) -> bool {
    let mut is_exact = true;
    for (code, &value) in codes.iter_mut().zip(values) {
        let is_zero = value == 0.0;
        let is_one = !is_zero & (value == d);
        let is_two = !is_zero & (value == 2.0 * d);
        *code = u8::from(is_zero) + 2 * u8::from(is_one) + FOURTH_CODE * u8::from(is_two);
        is_exact &= is_zero | is_one | is_two | (value == -d);
    }
    is_exact
}

/// Why no block of `to` has these values.
fn mismatch(values: &[f32], to: DType) -> Mismatch {
    let codes = &mut [0; DType::Q2_0.block_len()];
    let mut q2_0_holds = |may_use_fourth_code| {
        values.chunks_exact(codes.len()).all(|values| fit(values, may_use_fourth_code, codes).is_some())
    };
    if q2_0_holds(has_fourth_code(to)) {
        Mismatch::Scales
    } else if q2_0_holds(true) {
        Mismatch::FourthCode
    } else {
        Mismatch::Values
    }
}

/// TQ2_0 has room for the fourth code too, but its readers expect ternary weights.
fn has_fourth_code(dtype: DType) -> bool {
    matches!(dtype, DType::Q2_0 | DType::PQ2_0)
}

fn uses_fourth_code(codes: &[u8]) -> bool {
    codes.iter().fold(0, |highest, &code| code.max(highest)) == FOURTH_CODE
}

fn is_finite_f16(value: f32) -> bool {
    value.is_finite() && f16::from_f32(value).to_f32() == value
}

fn value_count(dtype: DType, bytes: &[u8]) -> usize {
    bytes.len() / dtype.block_bytes() * dtype.block_len()
}
