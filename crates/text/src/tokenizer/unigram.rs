//! SentencePiece's unigram model: each normalized word is cut into the pieces whose scores have the highest sum.

use super::alphabet::SPACE;
use super::char_map::CharMap;
use super::vocabulary::{TokenType, Vocabulary};

/// How far below the rarest piece an unknown character scores.
const UNKNOWN_PENALTY: f64 = 10.0;
/// Bounds the work for each character. SentencePiece makes pieces of up to 16.
const MAX_PIECE_CHARS: usize = 128;
const LONG_WORD_BYTES: usize = 16 << 10;

pub(super) struct Unigram {
    scores: Vec<f32>,
    char_map: CharMap,
    spaces: Spaces,
    unknown: u32,
    unknown_score: f64,
    longest_piece: usize,
}

pub(super) struct Spaces {
    /// Whether the first word gets a space before it, as the others have.
    pub(super) prefixed: bool,
    /// Whether runs of spaces count as one, and those at the ends as none.
    pub(super) merged: bool,
}

/// A node of the Viterbi search: the best way to cut a prefix of the word, given by its score and its last piece.
#[derive(Clone, Copy)]
struct Cut {
    score: f64,
    token: u32,
    start: usize,
}

impl Unigram {
    /// `scores` has one entry for each token.
    pub(super) fn new(
        vocabulary: &Vocabulary,
        scores: Vec<f32>,
        char_map: CharMap,
        spaces: Spaces,
        unknown: u32,
    ) -> Self {
        let pieces = || (0..vocabulary.len() as u32).filter(|&id| vocabulary.kind(id) == TokenType::Normal);
        let lowest = pieces().map(|id| scores[id as usize]).fold(0.0, f32::min);
        let longest_piece = pieces().map(|id| vocabulary.spelling(id).chars().count()).max().unwrap_or(0);
        let longest_piece = longest_piece.clamp(1, MAX_PIECE_CHARS);
        let unknown_score = f64::from(lowest) - UNKNOWN_PENALTY;
        Self { scores, char_map, spaces, unknown, unknown_score, longest_piece }
    }

    pub(super) fn prefixes_space(&self) -> bool {
        self.spaces.prefixed
    }

    pub(super) fn encode(&self, vocabulary: &Vocabulary, text: &str, tokens: &mut Vec<u32>) {
        let text = self.char_map.normalize(text);
        let words = text.split(' ').filter(|word| !(self.spaces.merged && word.is_empty()));
        for (index, word) in words.enumerate() {
            let has_space = index > 0 || (self.spaces.prefixed && !word.is_empty());
            let mut word = [if has_space { SPACE } else { "" }, word].concat();
            if word.len() > LONG_WORD_BYTES {
                shorten_unknown_runs(vocabulary, &mut word);
            }
            self.encode_word(vocabulary, &word, tokens);
        }
    }

    fn encode_word(&self, vocabulary: &Vocabulary, word: &str, tokens: &mut Vec<u32>) {
        let bounds: Vec<usize> = word.char_indices().map(|(offset, _)| offset).chain([word.len()]).collect();
        let mut cuts = vec![Cut { score: 0.0, token: self.unknown, start: 0 }];
        for end in 1..bounds.len() {
            let cut = |start: usize| {
                let (token, score) = match vocabulary.find_text(&word[bounds[start]..bounds[end]]) {
                    Some(token) => (token, self.scores[token as usize].into()),
                    None if start + 1 == end => (self.unknown, self.unknown_score),
                    None => return None,
                };
                Some(Cut { score: cuts[start].score + score, token, start })
            };
            // Of equal cuts, the one with the longest last piece wins.
            let candidates = (end.saturating_sub(self.longest_piece)..end).filter_map(cut);
            let best = candidates.reduce(|best, other| if other.score > best.score { other } else { best });
            cuts.push(best.expect("a single character always has a token"));
        }
        // The pieces are read from the word's end backwards.
        let first = tokens.len();
        let mut end = cuts.len() - 1;
        while end > 0 {
            let Cut { token, start, .. } = cuts[end];
            // A run of unknown characters is one token.
            if token != self.unknown || tokens[first..].last() != Some(&token) {
                tokens.push(token);
            }
            end = start;
        }
        tokens[first..].reverse();
    }
}

/// A run of unknown characters is one token however long it is, but cutting it takes 32 bytes for each of them.
fn shorten_unknown_runs(vocabulary: &Vocabulary, word: &mut String) {
    let mut run = 0;
    word.retain(|c| {
        let is_known = vocabulary.find_text(c.encode_utf8(&mut [0; 4])).is_some();
        run = if is_known { 0 } else { run + 1 };
        run <= MAX_PIECE_CHARS
    });
}
