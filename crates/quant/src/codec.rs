//! What a weight format says about itself.

use crate::grid::Format;

type Decoder = fn(&[u8], &mut [f32]);
type Encoder = fn(&[f32], &mut [u8]);
/// Fills in the codes of one block, and returns its scale.
type Unpacker = fn(&[u8], &mut [u8]) -> f32;

/// Where a block keeps its floating-point scales, as offsets in bytes. Whatever its other bytes hold, a block with
/// finite scales decodes to finite values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScaleFields {
    /// The type is a plain number.
    None,
    /// Little-endian F16 numbers.
    F16(&'static [usize]),
    /// One F16, spread over the high nibbles of four bytes, with its lowest bits first.
    F16InHighNibbles([usize; 4]),
    /// Bytes that are the exponent of a power of two, with a bias of 127.
    E8M0(&'static [usize]),
    /// Bytes that are unsigned floats, with four bits of exponent and three of mantissa.
    E4M3(&'static [usize]),
}

/// One format's functions, and the facts of its layout that other crates ask for.
pub(crate) struct Codec {
    /// Decodes any number of whole blocks.
    pub(crate) decoder: Decoder,
    pub(crate) scales: ScaleFields,
    /// Rounds with no search, as llama.cpp does for the simplest formats.
    pub(crate) encoder: Option<Encoder>,
    /// What the search for scales needs to write this format.
    pub(crate) format: Option<&'static Format>,
    /// Only a [ternary container](crate::ternary) has one.
    pub(crate) unpacker: Option<Unpacker>,
    pub(crate) has_big_endian_form: bool,
    /// The offset and width of the number, if any, that is wider than a byte and is no scale.
    wide_field: Option<(usize, usize)>,
}

impl Codec {
    /// A format that can only be read.
    pub(crate) const fn new(decoder: Decoder, scales: ScaleFields) -> Self {
        Self {
            decoder,
            scales,
            encoder: None,
            format: None,
            unpacker: None,
            has_big_endian_form: true,
            wide_field: None,
        }
    }

    pub(crate) const fn with_encoder(self, encoder: Encoder) -> Self {
        Self { encoder: Some(encoder), ..self }
    }

    pub(crate) const fn with_format(self, format: &'static Format) -> Self {
        Self { format: Some(format), ..self }
    }

    pub(crate) const fn with_unpacker(self, unpacker: Unpacker) -> Self {
        Self { unpacker: Some(unpacker), ..self }
    }

    /// Says that a big-endian file reverses these bytes of each block, besides those of its scales.
    pub(crate) const fn with_wide_field(self, offset: usize, width: usize) -> Self {
        Self { wide_field: Some((offset, width)), ..self }
    }

    /// Says that llama.cpp's `gguf_convert_endian` defines no big-endian form of this format.
    pub(crate) const fn little_endian_only(self) -> Self {
        Self { has_big_endian_form: false, ..self }
    }

    /// Reverses the bytes of each number in one block.
    pub(crate) fn swap_byte_order(&self, block: &mut [u8]) {
        if let ScaleFields::F16(offsets) = self.scales {
            for &offset in offsets {
                block.swap(offset, offset + 1);
            }
        }
        if let Some((offset, width)) = self.wide_field {
            block[offset..offset + width].reverse();
        }
    }
}
