//! A model's pages and recurrent states, and the sequences that hold them.

use super::{Group, PageTable, Pool};
use crate::Result;

/// Tokens that the model has seen, with what it keeps of them. It must be given back to its [`KvMemory`].
pub struct Sequence {
    /// The tokens.
    pub tokens: Vec<u32>,
    /// One for each group.
    pub tables: Vec<PageTable>,
    /// The row of recurrent state, which stands after the last token.
    pub state: Option<u32>,
    /// Whether it is computed with LongRoPE's long factors. Long and short sequences share nothing.
    pub long_rope: bool,
}

/// The pools of a KV cache.
pub struct KvMemory {
    /// The pages of each group of layers that attend alike.
    pub groups: Vec<Group>,
    /// The recurrent states, if the model has any.
    pub states: Option<Pool>,
}

impl KvMemory {
    /// Whether a sequence can go on only from some of its prefixes, because of sliding windows or recurrent layers.
    pub fn needs_checkpoints(&self) -> bool {
        self.states.is_some() || self.groups.iter().any(|group| group.window.is_some())
    }

    /// A pool by its number. The groups' pools come first, and then that of the recurrent states.
    pub fn pool(&self, number: usize) -> &Pool {
        self.groups.iter().map(|group| &group.pool).chain(&self.states).nth(number).expect("no such pool")
    }

    /// Whether `sequence` still holds what it takes to go on from its first `len` tokens.
    pub(super) fn can_resume(&self, sequence: &Sequence, len: usize) -> bool {
        let has_window = |(group, table): (&Group, &PageTable)| table.start <= group.first_visible(len);
        (self.states.is_none() || len == sequence.tokens.len())
            && self.groups.iter().zip(&sequence.tables).all(has_window)
    }

    pub(super) fn has_free_state(&self) -> bool {
        self.states.as_ref().is_none_or(|pool| pool.used() < pool.capacity())
    }

    /// An empty sequence, or one that goes on from a prefix of another. A state's row must be free.
    pub(super) fn start(&mut self, prefix: Option<(&Sequence, usize)>, long_rope: bool) -> Result<Sequence> {
        let mut state = None;
        if let Some(pool) = &mut self.states {
            let is_dirty = pool.next_is_dirty();
            let row = pool.take().expect("there are more states than live sequences");
            let written = match prefix.and_then(|(sequence, _)| sequence.state) {
                Some(source) => pool.copy(source, row),
                None if is_dirty => pool.clear(row),
                None => Ok(()),
            };
            written.inspect_err(|_| pool.release(row))?;
            state = Some(row);
        }
        let Some((source, len)) = prefix else {
            let tables = vec![PageTable::default(); self.groups.len()];
            return Ok(Sequence { tokens: Vec::new(), tables, state, long_rope });
        };
        let tables = self.groups.iter_mut().zip(&source.tables).map(|(group, table)| group.fork(table, len)).collect();
        Ok(Sequence { tokens: source.tokens[..len].to_vec(), tables, state, long_rope })
    }

    /// Drops the tokens after `len`, which must be zero or a length that the sequence can resume from.
    pub(super) fn cut(&mut self, sequence: &mut Sequence, len: usize) {
        sequence.tokens.truncate(len);
        for (group, table) in self.groups.iter_mut().zip(&mut sequence.tables) {
            group.cut(table, len);
        }
    }

    pub(super) fn release(&mut self, mut sequence: Sequence) {
        self.cut(&mut sequence, 0);
        if let Some((pool, row)) = self.states.as_mut().zip(sequence.state) {
            pool.release(row);
        }
    }

    pub(super) fn used_bytes(&self) -> u64 {
        let pools = self.groups.iter().map(|group| &group.pool).chain(&self.states);
        pools.map(|pool| pool.used() as u64 * pool.row_bytes()).sum()
    }

    /// The bytes that a sequence holds, alone or with others.
    pub(super) fn bytes_of(&self, sequence: &Sequence) -> u64 {
        let bytes = |(group, table): (&Group, &PageTable)| table.pages.len() as u64 * group.pool.row_bytes();
        self.groups.iter().zip(&sequence.tables).map(bytes).sum::<u64>()
            + self.states.as_ref().map_or(0, Pool::row_bytes)
    }
}
