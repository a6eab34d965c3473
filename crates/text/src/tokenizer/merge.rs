//! The merging loop that byte-pair encoding and SentencePiece share.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Marks a position that is inside a symbol.
const MERGED: usize = usize::MAX;
/// The loop needs some 50 bytes for each byte that it merges, so a longer word is merged a window at a time.
const WINDOW_BYTES: usize = 16 << 10;

/// The buffers of the loop, kept from word to word. A symbol is known by the offset at which it starts.
#[derive(Default)]
pub(super) struct Merger {
    /// For each symbol, where it ends and the next one starts. With `previous` it makes a linked list.
    next: Vec<usize>,
    previous: Vec<usize>,
    /// The rank, start and end of each candidate pair. The lowest rank merges first, then the leftmost.
    pairs: BinaryHeap<Reverse<(u32, usize, usize)>>,
}

impl Merger {
    /// Merges the characters of `word` while `rank(pair, length of its left half)` allows, and emits the symbols.
    pub(super) fn merge(
        &mut self,
        word: &str,
        mut rank: impl FnMut(&str, usize) -> Option<u32>,
        mut emit: impl FnMut(&str),
    ) {
        if word.len() <= WINDOW_BYTES {
            self.merge_whole(word, &mut rank);
            let mut start = 0;
            for end in self.ends() {
                emit(&word[start..end]);
                start = end;
            }
        } else {
            for symbol in self.merge_in_windows(word, WINDOW_BYTES, &mut rank).windows(2) {
                emit(&word[symbol[0]..symbol[1]]);
            }
        }
    }

    /// The offsets at which the symbols of `word` start, and its length.
    ///
    /// Two merged texts join without a change exactly if the two symbols at the seam stay apart when they are merged
    /// alone: the first merge across the seam would happen there too. So each seam is checked, and after one that
    /// fails, the next window starts further back and is longer.
    fn merge_in_windows(
        &mut self,
        word: &str,
        window_bytes: usize,
        rank: &mut impl FnMut(&str, usize) -> Option<u32>,
    ) -> Vec<usize> {
        let mut cuts = vec![0];
        let mut failures = 0;
        let mut window = "";
        let mut ends = Vec::new();
        loop {
            let start = cuts[cuts.len() - 1];
            let rest = &word[start..];
            let next_window = &rest[..rest.ceil_char_boundary(window_bytes.saturating_mul(1 << failures))];
            // A run of one character, which is what most huge words are, gives the same window again and again.
            if next_window != window {
                window = next_window;
                self.merge_whole(window, rank);
                ends = self.ends().collect();
            }
            if let [.., previous, _] = cuts[..] {
                self.merge_whole(&word[previous..start + ends[0]], rank);
                if !self.ends().eq([start - previous, start - previous + ends[0]]) {
                    failures += 1;
                    cuts.truncate(cuts.len().saturating_sub(1 << failures).max(1));
                    continue;
                }
            }
            if window.len() == rest.len() {
                cuts.extend(ends.iter().map(|end| start + end));
                return cuts;
            }
            // The last symbols are the likeliest to change with what follows, so the next window has them again.
            let kept = ends.len() - ends.len() / 8;
            cuts.extend(ends[..kept].iter().map(|end| start + end));
        }
    }

    /// Where each symbol of the word that was merged last ends.
    fn ends(&self) -> impl Iterator<Item = usize> {
        std::iter::successors(self.next.first().copied(), |&end| self.next.get(end).copied())
    }

    fn merge_whole(&mut self, word: &str, rank: &mut impl FnMut(&str, usize) -> Option<u32>) {
        self.next.clear();
        self.next.resize(word.len(), MERGED);
        self.previous.resize(word.len() + 1, 0);
        for (start, c) in word.char_indices() {
            self.next[start] = start + c.len_utf8();
            self.previous[start + c.len_utf8()] = start;
        }
        for (start, _) in word.char_indices() {
            self.queue_pair(word, start, rank);
        }
        while let Some(Reverse((_, start, end))) = self.pairs.pop() {
            let middle = self.next[start];
            if self.next.get(middle) != Some(&end) {
                continue; // One half has since merged with another symbol.
            }
            self.next[start] = end;
            self.next[middle] = MERGED;
            self.previous[end] = start;
            if start > 0 {
                self.queue_pair(word, self.previous[start], rank);
            }
            self.queue_pair(word, start, rank);
        }
    }

    /// Queues the symbol at `start` and the one after it as a pair, if they may merge.
    fn queue_pair(&mut self, word: &str, start: usize, rank: &mut impl FnMut(&str, usize) -> Option<u32>) {
        let middle = self.next[start];
        if let Some(&end) = self.next.get(middle)
            && let Some(rank) = rank(&word[start..end], middle - start)
        {
            self.pairs.push(Reverse((rank, start, end)));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 1000, ..Default::default()
        })]

        #[test]
        fn windows_give_the_symbols_of_the_whole_word(
            tokens in prop::collection::vec("[aé]{2,5}", 0..24),
            word in "[aé]{1,90}",
            window_bytes in 1..40_usize,
        ) {
            let mut rank = |pair: &str, _| tokens.iter().position(|token| token == pair).map(|rank| rank as u32);
            let mut merger = Merger::default();
            let cuts = merger.merge_in_windows(&word, window_bytes, &mut rank);
            merger.merge_whole(&word, &mut rank);
            prop_assert_eq!(&cuts[1..], Vec::from_iter(merger.ends()));
        }
    }
}
