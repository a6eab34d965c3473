//! Reading no more of a huge text than it takes to see that it has too many tokens.

use super::Tokenizer;

/// A text up to this size is read whole, so that its length can be reported exactly.
pub(super) const ALWAYS_READ_BYTES: usize = 2 << 20;
/// The tokens before a cut that may differ from those of the whole text. The widest effect is WordPiece's, to which
/// a word of 100 characters is up to 100 tokens, and a longer word is one.
const UNSETTLED_TOKENS: usize = 256;

/// The tokens of a text, or of its start.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Encoded {
    /// The tokens that were read.
    pub tokens: Vec<u32>,
    /// Whether they are all. If they aren't, they are more than the caller had use for.
    pub is_whole: bool,
}

impl From<Vec<u32>> for Encoded {
    fn from(tokens: Vec<u32>) -> Self {
        Self { tokens, is_whole: true }
    }
}

impl Tokenizer {
    /// Appends the tokens of a stretch that has no added tokens, and says whether they are all. Ever longer starts
    /// are tried first, and one that brings `tokens` beyond `most` is all that is read.
    pub(super) fn encode_bounded(&self, text: &str, is_first: bool, most: usize, tokens: &mut Vec<u32>) -> bool {
        let before = tokens.len();
        // A start with fewer bytes than this is unlikely to have enough tokens.
        let mut len = most.max(ALWAYS_READ_BYTES / 2);
        while len < text.len() / 2 {
            self.encode_text(&text[..text.floor_char_boundary(len)], is_first, tokens);
            let settled = tokens.len().saturating_sub(UNSETTLED_TOKENS).max(before);
            if settled > most {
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
