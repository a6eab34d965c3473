//! Plain encoders and decoders for GGUF's weight formats: the definition that fast kernels are held to.
//!
//! ```
//! use tensor_ir::DType;
//!
//! let weights = [0.5, -0.5].repeat(64);
//! let blocks = brisq_quant::encode_to_vec(DType::Q1_0, &weights)?;
//! assert_eq!(blocks.len(), 18);
//! assert_eq!(brisq_quant::decode_to_vec(DType::Q1_0, &blocks)?, weights);
//! # Ok::<(), brisq_quant::Error>(())
//! ```

mod bits;
mod codec;
mod codecs;
mod grid;
pub mod tables;
pub mod ternary;

pub use codec::ScaleFields;
pub use grid::Grid;
use tensor_ir::DType;

/// Why values could not be encoded or decoded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The type has no encoder.
    #[error("{0} can be read, but not written")]
    NoEncoder(DType),
    /// The type is newer than this crate.
    #[error("{0} has no decoder")]
    NoDecoder(DType),
    /// The values and the bytes are not the same whole number of blocks.
    #[error("{values} values and {bytes} bytes are not the same whole number of {dtype} blocks")]
    #[non_exhaustive]
    Length {
        /// The type.
        dtype: DType,
        /// How many values there were.
        values: usize,
        /// How many bytes there were.
        bytes: usize,
    },
    /// The type is a float, or cannot be written.
    #[error("{0} is not a quantized type that can be written")]
    NoGrid(DType),
    /// One number does not give the scales of the type's block.
    #[error("a {0} block has more than one scale")]
    SeveralScales(DType),
    /// There is not one importance for each value.
    #[error("{values} values have {importances} importances")]
    #[non_exhaustive]
    Importance {
        /// How many values there were.
        values: usize,
        /// How many importances there were.
        importances: usize,
    },
    /// The type exists only in little-endian files.
    #[error("{0} has no big-endian form")]
    LittleEndianOnly(DType),
    /// The type is none of the [ternary containers](ternary::is_container).
    #[error("{0} is not a ternary container")]
    NotTernary(DType),
    /// The container can't hold the values exactly.
    #[error("the values would change: {0}")]
    Inexact(ternary::Mismatch),
}

/// Decodes whole blocks, to the same bits as llama.cpp does. Any bytes are valid, at any alignment.
pub fn decode(dtype: DType, bytes: &[u8], values: &mut [f32]) -> Result<(), Error> {
    let codec = codecs::of(dtype).ok_or(Error::NoDecoder(dtype))?;
    check_lengths(dtype, values.len(), bytes.len())?;
    (codec.decoder)(bytes, values);
    Ok(())
}

/// [`decode`] into a new vector.
pub fn decode_to_vec(dtype: DType, bytes: &[u8]) -> Result<Vec<f32>, Error> {
    let mut values = vec![0.0; bytes.len() / dtype.block_bytes() * dtype.block_len()];
    decode(dtype, bytes, &mut values)?;
    Ok(values)
}

/// Whether [`encode`] can write this type.
pub fn can_encode(dtype: DType) -> bool {
    codecs::of(dtype).is_some_and(|codec| codec.encoder.is_some() || codec.format.is_some())
}

/// Rounds whole blocks of values to `dtype`. Floats, Q1_0, Q2_0, Q4_0 and Q8_0 get the same bytes as from llama.cpp,
/// except that a Q2_0 block which needs the fourth code to be exact is kept so. Other types get the scales of
/// [`Grid::fit`].
///
/// A block whose scale overflows an f16, or that holds a NaN, is written all the same and decodes to nonsense.
pub fn encode(dtype: DType, values: &[f32], bytes: &mut [u8]) -> Result<(), Error> {
    check_encodable(dtype, values, bytes)?;
    match codecs::of(dtype).and_then(|codec| codec.encoder) {
        Some(encode) => encode(values, bytes),
        None => grid::encode(dtype, values, None, bytes)?,
    }
    Ok(())
}

/// [`encode`] with the scales of [`Grid::fit`] for every quantized type, given each value's `importance`.
pub fn encode_weighted(dtype: DType, values: &[f32], importance: &[f32], bytes: &mut [u8]) -> Result<(), Error> {
    check_encodable(dtype, values, bytes)?;
    check_importance(values, importance)?;
    if dtype.is_quantized() {
        grid::encode(dtype, values, Some(importance), bytes)
    } else {
        encode(dtype, values, bytes)
    }
}

/// [`encode`] into a new vector.
pub fn encode_to_vec(dtype: DType, values: &[f32]) -> Result<Vec<u8>, Error> {
    let mut bytes = vec![0; values.len() / dtype.block_len() * dtype.block_bytes()];
    encode(dtype, values, &mut bytes)?;
    Ok(bytes)
}

/// Where each block of this type keeps its scales.
pub fn scale_fields(dtype: DType) -> Result<ScaleFields, Error> {
    codecs::of(dtype).map(|codec| codec.scales).ok_or(Error::NoDecoder(dtype))
}

/// Whether [`swap_byte_order`] takes this type.
pub fn has_big_endian_form(dtype: DType) -> bool {
    codecs::of(dtype).is_some_and(|codec| codec.has_big_endian_form)
}

/// Turns whole blocks from a big-endian file into little-endian ones, or the other way round.
pub fn swap_byte_order(dtype: DType, bytes: &mut [u8]) -> Result<(), Error> {
    let codec = codecs::of(dtype).filter(|codec| codec.has_big_endian_form).ok_or(Error::LittleEndianOnly(dtype))?;
    check_lengths(dtype, bytes.len() / dtype.block_bytes() * dtype.block_len(), bytes.len())?;
    for block in bytes.chunks_exact_mut(dtype.block_bytes()) {
        codec.swap_byte_order(block);
    }
    Ok(())
}

/// Rewrites PQ2_0 blocks as Q2_0 blocks of exactly the same values.
pub fn pq2_0_to_q2_0(bytes: &[u8]) -> Result<Vec<u8>, Error> {
    let dtype = DType::PQ2_0;
    check_lengths(dtype, bytes.len() / dtype.block_bytes() * dtype.block_len(), bytes.len())?;
    Ok(bytes.as_chunks().0.iter().flat_map(codecs::pq2_0::split).collect())
}

fn check_encodable(dtype: DType, values: &[f32], bytes: &[u8]) -> Result<(), Error> {
    if can_encode(dtype) { check_lengths(dtype, values.len(), bytes.len()) } else { Err(Error::NoEncoder(dtype)) }
}

fn check_importance(values: &[f32], importance: &[f32]) -> Result<(), Error> {
    let (values, importances) = (values.len(), importance.len());
    if values == importances { Ok(()) } else { Err(Error::Importance { values, importances }) }
}

fn check_lengths(dtype: DType, values: usize, bytes: usize) -> Result<(), Error> {
    if dtype.bytes_for(values) == Some(bytes) { Ok(()) } else { Err(Error::Length { dtype, values, bytes }) }
}
