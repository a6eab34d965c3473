//! Finding a string's place in a GGUF array.

use std::hash::BuildHasher;

use brisq_formats::Strings;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// A hash table of positions in a string array, which allocates nothing per string.
pub(super) struct Index {
    strings: Strings,
    positions: HashTable<u32>,
    hasher: RandomState,
}

impl Index {
    /// Of equal strings, the first is found.
    pub(super) fn new(strings: Strings) -> Self {
        let hasher = RandomState::default();
        let mut positions = HashTable::with_capacity(strings.len());
        let at = |&position: &u32| &strings[position as usize];
        for (position, string) in (0..).zip(strings.iter()) {
            positions
                .entry(hasher.hash_one(string), |other| at(other) == string, |other| hasher.hash_one(at(other)))
                .or_insert(position);
        }
        Self { strings, positions, hasher }
    }

    pub(super) fn find(&self, string: &str) -> Option<u32> {
        let string = string.as_bytes();
        self.positions.find(self.hasher.hash_one(string), |&position| self.get(position) == string).copied()
    }

    /// Empty beyond the array's end.
    pub(super) fn get(&self, position: u32) -> &[u8] {
        self.strings.get(position as usize).unwrap_or_default()
    }
}
