//! The merging loop that byte-pair encoding and SentencePiece share.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Marks a position that is inside a symbol.
const MERGED: usize = usize::MAX;

/// The buffers of the loop, kept from word to word. A symbol is known by the offset at which it starts.
#[derive(Default)]
pub(super) struct Merger {
    next: Vec<usize>,
    previous: Vec<usize>,
    /// The rank, start and end of each candidate pair. The lowest rank merges first, then the leftmost.
    pairs: BinaryHeap<Reverse<(u32, usize, usize)>>,
}

impl Merger {
    /// Merges the characters of `word` while `rank(pair, length of its left half)` allows, and gives the symbols.
    pub(super) fn merge<'w>(
        &mut self,
        word: &'w str,
        mut rank: impl FnMut(&str, usize) -> Option<u32>,
    ) -> impl Iterator<Item = &'w str> {
        self.next.clear();
        self.next.resize(word.len(), MERGED);
        self.previous.resize(word.len() + 1, 0);
        for (start, c) in word.char_indices() {
            self.next[start] = start + c.len_utf8();
            self.previous[start + c.len_utf8()] = start;
        }
        for (start, _) in word.char_indices() {
            self.offer(word, start, &mut rank);
        }
        while let Some(Reverse((_, start, end))) = self.pairs.pop() {
            let middle = self.next[start];
            if self.next.get(middle) != Some(&end) {
                continue; // One half has since merged with another symbol.
            }
            (self.next[start], self.next[middle], self.previous[end]) = (end, MERGED, start);
            if start > 0 {
                self.offer(word, self.previous[start], &mut rank);
            }
            self.offer(word, start, &mut rank);
        }
        let mut start = 0;
        std::iter::from_fn(move || {
            let end = *self.next.get(start)?;
            Some(&word[std::mem::replace(&mut start, end)..end])
        })
    }

    fn offer(&mut self, word: &str, start: usize, rank: &mut impl FnMut(&str, usize) -> Option<u32>) {
        let middle = self.next[start];
        if let Some(&end) = self.next.get(middle)
            && let Some(rank) = rank(&word[start..end], middle - start)
        {
            self.pairs.push(Reverse((rank, start, end)));
        }
    }
}
