//! Finding added tokens in text.

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

use super::vocabulary::Vocabulary;
use crate::{Error, Result};

/// The finder needs about 40 bytes for each byte of the added tokens. Gemma 3's, the largest, have 80 kB.
const MAX_BYTES: usize = 8 << 20;

/// A stretch of a prompt.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Piece<'t> {
    Token(u32),
    Text(&'t str),
}

pub(super) struct AddedTokens {
    finder: AhoCorasick,
    ids: Vec<u32>,
}

impl AddedTokens {
    pub(super) fn new(vocabulary: &Vocabulary, with_control: bool) -> Result<Self> {
        let ids: Vec<u32> =
            vocabulary.added().filter(|&id| with_control || !vocabulary.kind(id).is_control()).collect();
        if ids.iter().map(|&id| vocabulary.spelling(id).len()).sum::<usize>() > MAX_BYTES {
            return Err(Error::Damaged(format!("its added tokens take more than {MAX_BYTES} bytes")));
        }
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .kind(Some(AhoCorasickKind::NoncontiguousNFA)) // The quickest to build.
            .build(ids.iter().map(|&id| vocabulary.spelling(id)))
            .map_err(|error| Error::Damaged(format!("its added tokens can't be indexed: {error}")))?;
        Ok(Self { finder, ids })
    }

    /// Appends the added tokens of `text` and the text between them, which is never empty.
    pub(super) fn split<'t>(&self, text: &'t str, pieces: &mut Vec<Piece<'t>>) {
        let mut done = 0;
        for found in self.finder.find_iter(text) {
            if found.start() > done {
                pieces.push(Piece::Text(&text[done..found.start()]));
            }
            pieces.push(Piece::Token(self.ids[found.pattern().as_usize()]));
            done = found.end();
        }
        if done < text.len() {
            pieces.push(Piece::Text(&text[done..]));
        }
    }
}
