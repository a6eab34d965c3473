//! Reading no more of a huge text than it takes to see that it has too many tokens.

use super::Tokenizer;

/// A text up to this size is read whole, so that its length can be reported exactly.
pub(super) const ALWAYS_READ_BYTES: usize = 2 << 20;
/// How many of a prefix's last tokens may differ from those of the whole text. WordPiece has the widest effect: it
/// makes up to 100 tokens of a word of 100 characters, and one unknown token of a longer word.
const UNSETTLED_TOKENS: usize = 256;

/// The tokens of a text, or of its start.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Encoded {
    /// The tokens that were read.
    pub tokens: Vec<u32>,
    /// Whether the whole text was read. If it wasn't, `tokens` is longer than the caller's bound.
    pub is_whole: bool,
}

impl From<Vec<u32>> for Encoded {
    fn from(tokens: Vec<u32>) -> Self {
        Self { tokens, is_whole: true }
    }
}

impl Tokenizer {
    /// Appends the tokens of a text that has no added tokens, and returns whether it read all of it. Prefixes of
    /// doubling length are tried first, and it stops at one that brings `tokens` beyond `max_tokens`.
    pub(super) fn encode_bounded(&self, text: &str, is_first: bool, max_tokens: usize, tokens: &mut Vec<u32>) -> bool {
        let before = tokens.len();
        // A prefix with fewer bytes than this is unlikely to have enough tokens.
        let mut len = max_tokens.max(ALWAYS_READ_BYTES / 2);
        while len < text.len() / 2 {
            self.encode_text(&text[..text.floor_char_boundary(len)], is_first, tokens);
            let settled = tokens.len().saturating_sub(UNSETTLED_TOKENS).max(before);
            if settled > max_tokens {
                tokens.truncate(settled);
                return false;
            }
            tokens.truncate(before);
            len *= 2;
        }
        self.encode_text(text, is_first, tokens);
        true
    }
}
