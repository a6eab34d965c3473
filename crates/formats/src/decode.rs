//! Bytes to text: UTF-8, or UTF-16 that starts with a byte-order mark. The mark is dropped.

use encoding_rs::{DecoderResult, UTF_8};

use crate::error::{Error, Result};

/// Decodes text as its bytes arrive.
///
/// `encoding_rs_io` would wrap the same decoder, but it replaces invalid bytes without a word, and holds a short first
/// line back until three bytes have come.
pub struct TextDecoder(encoding_rs::Decoder);

impl Default for TextDecoder {
    fn default() -> Self {
        Self(UTF_8.new_decoder())
    }
}

impl TextDecoder {
    /// Decodes a whole text. An error names the line.
    pub fn decode(bytes: &[u8]) -> Result<String> {
        let mut text = String::with_capacity(bytes.len());
        match Self::default().push(bytes, true, &mut text) {
            Ok(()) => Ok(text),
            Err(error) => Err(Error::new(format!("line {}: {error}", text.split('\n').count()))),
        }
    }

    /// Appends the characters that `bytes` complete to `text`. After an error, `text` ends just before the fault.
    pub fn push(&mut self, mut bytes: &[u8], is_last: bool, text: &mut String) -> Result<()> {
        let mut piece = String::with_capacity(16 << 10);
        loop {
            piece.clear();
            let (outcome, read) = self.0.decode_to_string_without_replacement(bytes, &mut piece, is_last);
            bytes = &bytes[read..];
            // Binary files have zero bytes, and so has UTF-16 without its mark.
            if let Some(zero) = piece.find('\0') {
                text.push_str(&piece[..zero]);
                return Err(Error::new("it holds zero bytes, which text doesn't; save it as UTF-8 text"));
            }
            text.push_str(&piece);
            match outcome {
                DecoderResult::InputEmpty => return Ok(()),
                DecoderResult::OutputFull => {}
                DecoderResult::Malformed(..) => {
                    return Err(Error::new(format!("it is not {}; save it as UTF-8 text", self.0.encoding().name())));
                }
            }
        }
    }
}
