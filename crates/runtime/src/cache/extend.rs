//! Extending a sequence with rows that were computed elsewhere.

use tensor_ir::PAGE_TOKENS;

use super::{KvCache, Namespace, PageTable, Sequence, SequenceId, entry, entry_mut};
use crate::Result;

/// Given the number of a [pool](super::KvMemory::pool) and of a page, it fills in that row or says that it can't.
type Supply<'a> = dyn FnMut(usize, usize, &mut [u8]) -> bool + 'a;

impl KvCache {
    /// The live and kept sequences of a namespace, either long or short.
    pub fn in_namespace(&self, namespace: &Namespace, long_rope: bool) -> impl Iterator<Item = &Sequence> {
        self.all().filter(move |(_, entry)| entry.serves(namespace, long_rope)).map(|(_, entry)| &entry.sequence)
    }

    /// Brings a sequence to `tokens`, which continue its own and fill whole pages. If a row is lacking, or room for
    /// one, the sequence stays as it was and this gives false.
    pub fn extend(&mut self, id: SequenceId, tokens: &[u32], supply: &mut Supply<'_>) -> Result<bool> {
        let whole = self.len(id) / PAGE_TOKENS * PAGE_TOKENS;
        let start = |visible: usize| whole.max(visible / PAGE_TOKENS * PAGE_TOKENS);
        let new_table = |visible| PageTable { start: start(visible), pages: Vec::new() };
        let mut new: Vec<_> =
            self.memory.groups.iter().map(|group| new_table(group.first_visible(tokens.len()))).collect();
        let outcome = self.fill(id, &mut new, tokens.len(), supply);
        let sequence = &mut entry_mut(&mut self.entries, id.0).sequence;
        for ((group, table), mut new) in self.memory.groups.iter_mut().zip(&mut sequence.tables).zip(new) {
            if outcome != Ok(true) {
                group.cut(&mut new, 0);
            } else if new.start == whole {
                group.cut(table, whole);
                table.pages.append(&mut new.pages);
                group.slide(table, tokens.len());
            } else {
                group.cut(&mut std::mem::replace(table, new), 0);
            }
        }
        if outcome == Ok(true) {
            sequence.tokens.extend_from_slice(&tokens[sequence.tokens.len()..]);
        }
        outcome
    }

    /// Gives each of `tables` its pages up to `len` tokens. Only then is the sequence's state overwritten.
    fn fill(&mut self, id: SequenceId, tables: &mut [PageTable], len: usize, supply: &mut Supply<'_>) -> Result<bool> {
        let buffer = |cache: &Self, pool| vec![0; cache.memory.pool(pool).row_bytes() as usize];
        let mut state = entry(&self.entries, id.0).sequence.state.map(|row| (row, buffer(self, tables.len())));
        if state.as_mut().is_some_and(|(_, bytes)| !supply(tables.len(), len / PAGE_TOKENS - 1, bytes)) {
            return Ok(false);
        }
        for (pool, table) in tables.iter_mut().enumerate() {
            let mut bytes = buffer(self, pool);
            for page in table.start / PAGE_TOKENS..len / PAGE_TOKENS {
                if !supply(pool, page, &mut bytes) {
                    return Ok(false);
                }
                while !self.memory.groups[pool].grow(table, page * PAGE_TOKENS, (page + 1) * PAGE_TOKENS)? {
                    if !self.evict() {
                        return Ok(false);
                    }
                }
                self.memory.pool(pool).import(table.pages[table.pages.len() - 1], &bytes)?;
            }
        }
        state.map_or(Ok(()), |(row, bytes)| self.memory.pool(tables.len()).import(row, &bytes)).map(|()| true)
    }
}
