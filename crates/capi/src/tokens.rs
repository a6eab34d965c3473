//! Between text and tokens.

use std::ffi::c_char;

use brisq::EncodeOptions;

use crate::model::brisq_model;
use crate::pointers::{self, fill, given, items, put};
use crate::status::{brisq_status, guard, invalid};

/// For `brisq_tokenize`: adds the tokens that the model expects around a text, such as BOS.
pub const BRISQ_ADD_SPECIAL: u32 = 1;
/// For `brisq_tokenize`: takes a control token's spelling for that token. Leave it out for text that isn't trusted.
pub const BRISQ_PARSE_SPECIAL: u32 = 2;

/// Writes a text's tokens. `count` gets their number even if the buffer is too small, so a call with null and 0 asks
/// for it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn brisq_tokenize(
    model: Option<&brisq_model>,
    text: *const c_char,
    flags: u32,
    tokens: *mut u32,
    capacity: usize,
    count: *mut usize,
) -> brisq_status {
    guard(|| {
        if flags & !(BRISQ_ADD_SPECIAL | BRISQ_PARSE_SPECIAL) != 0 {
            return Err(invalid(format_args!("`flags` is {flags}, which has a bit that this library doesn't know")));
        }
        let options = EncodeOptions::new(flags & BRISQ_ADD_SPECIAL != 0, flags & BRISQ_PARSE_SPECIAL != 0);
        // SAFETY: the header's contract.
        unsafe {
            let encoded = given(model, "model")?.shared.tokenizer().encode(pointers::text(text, "text")?, options);
            put(count, encoded.len(), "count")?;
            fill(tokens, capacity, &encoded, "tokens")
        }
    })
}

/// Writes the text of tokens, without control tokens, and a closing zero. `length` gets its bytes without that zero,
/// even if the buffer is too small.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn brisq_detokenize(
    model: Option<&brisq_model>,
    tokens: *const u32,
    count: usize,
    text: *mut c_char,
    capacity: usize,
    length: *mut usize,
) -> brisq_status {
    // SAFETY: the header's contract.
    guard(|| unsafe {
        let (tokenizer, tokens) = (given(model, "model")?.shared.tokenizer(), items(tokens, count, "tokens")?);
        if let Some(token) = tokens.iter().find(|&&token| token as usize >= tokenizer.vocab_size()) {
            return Err(invalid(format_args!("there is no token {token}; the model has {}", tokenizer.vocab_size())));
        }
        let decoded = tokenizer.decode(tokens) + "\0";
        put(length, decoded.len() - 1, "length")?;
        fill(text.cast(), capacity, decoded.as_bytes(), "text")
    })
}
