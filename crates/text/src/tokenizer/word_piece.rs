//! BERT's WordPiece: the longest pieces of each normalized word.

use unicode_general_category::{GeneralCategory as Category, get_general_category};
use unicode_normalization::UnicodeNormalization;

use super::alphabet::SPACE;
use super::vocabulary::Vocabulary;

/// BERT takes a longer word for unknown, which also bounds the work for each word.
pub(crate) const MAX_WORD_CHARS: usize = 100;

pub(super) struct WordPiece {
    pub(super) lowercase: bool,
    pub(super) strip_accents: bool,
    pub(super) unknown: Option<u32>,
}

impl WordPiece {
    pub(super) fn encode(&self, vocabulary: &Vocabulary, text: &str, tokens: &mut Vec<u32>) {
        for word in self.spaced_words(text).split_whitespace() {
            let start = tokens.len();
            // GGUF's sign for a word's start would be mistaken for one inside a word.
            let is_unknown = word.chars().count() > MAX_WORD_CHARS || word.contains(SPACE);
            if is_unknown || encode_word(vocabulary, word, tokens).is_none() {
                tokens.truncate(start);
                tokens.extend(self.unknown);
            }
        }
    }

    /// Normalizes `text`, and puts spaces around the characters that are words of their own.
    fn spaced_words(&self, text: &str) -> String {
        let mut text: String = text.chars().filter(|&c| !is_ignored(c)).collect();
        if self.strip_accents {
            text = text.nfd().filter(|&c| get_general_category(c) != Category::NonspacingMark).collect();
        }
        let mut spaced = String::with_capacity(text.len());
        for c in text.chars() {
            if c.is_ascii_punctuation() || get_general_category(c).abbreviation().starts_with('P') || is_han(c) {
                spaced.extend([' ', c, ' ']);
            } else if self.lowercase {
                spaced.extend(c.to_lowercase());
            } else {
                spaced.push(c);
            }
        }
        spaced
    }
}

/// Appends the longest piece at each place. Gives `None` if there is a place where no piece fits.
fn encode_word(vocabulary: &Vocabulary, word: &str, tokens: &mut Vec<u32>) -> Option<()> {
    let word = [SPACE, word].concat();
    let mut rest = word.as_str();
    while !rest.is_empty() {
        let mut ends = rest.char_indices().rev().map(|(start, c)| start + c.len_utf8());
        let (end, id) = ends.find_map(|end| Some((end, vocabulary.find_text(&rest[..end])?)))?;
        tokens.push(id);
        rest = &rest[end..];
    }
    Some(())
}

fn is_ignored(c: char) -> bool {
    let invisible = matches!(get_general_category(c), Category::Control | Category::Format | Category::PrivateUse);
    (invisible && !matches!(c, '\t' | '\n' | '\r')) || c == char::REPLACEMENT_CHARACTER
}

/// The ranges that Hugging Face's BERT normalizer takes for Chinese.
fn is_han(c: char) -> bool {
    matches!(
        u32::from(c),
        0x3400..=0x4DBF
            | 0x4E00..=0x9FFF
            | 0xF900..=0xFAFF
            | 0x20000..=0x2A6DF
            | 0x2A700..=0x2B81F
            | 0x2B920..=0x2CEAF
            | 0x2F800..=0x2FA1F
    )
}
