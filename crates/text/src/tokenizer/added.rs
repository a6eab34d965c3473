//! Finding added tokens in text.

use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

use super::vocabulary::Vocabulary;
use crate::{Error, Result};

/// The finder needs about 40 bytes for each byte of the added tokens. Gemma 3's, the largest, have 80 kB.
const MAX_BYTES: usize = 8 << 20;

/// An added token, and where in a text it is.
pub(crate) type AddedMatch = (Range<usize>, u32);

/// Finds a set of added tokens, leftmost first and then longest first.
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

    pub(super) fn find(&self, text: &str) -> impl Iterator<Item = AddedMatch> {
        self.finder.find_iter(text).map(|found| (found.range(), self.ids[found.pattern().as_usize()]))
    }
}
