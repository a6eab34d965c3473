//! One prompt's entries, and how far its request has got in reading and writing them.

use std::time::{Duration, SystemTime};

use brisq_runtime::Namespace;
use tensor_ir::PAGE_TOKENS;

use super::Key;

/// A recurrent state is as large as many pages, so one is saved only where it spares this many tokens.
const MIN_TOKENS_PER_STATE: usize = 2 * PAGE_TOKENS;

/// The default has no entries, and so neither reads nor writes.
#[derive(Default)]
pub(crate) struct DiskPrompt {
    pub(super) tokens: Vec<u32>,
    pub(super) namespace: Namespace,
    /// Whether the rows have LongRoPE's long factors.
    pub(super) long_rope: bool,
    /// For each whole page, the key of the prefix that ends with it.
    prefixes: Vec<Key>,
    used: Option<SystemTime>,
    /// Whether more may be read, so that nothing is to be computed yet.
    pub(crate) is_restoring: bool,
    /// The pages that came from memory or from disk.
    pub(super) reused: usize,
    /// The pages that are known to be on disk, or on their way.
    pub(super) saved: usize,
    /// The lengths at which the recurrent state is still to be saved. A run must end at each.
    pub(crate) stops: Vec<usize>,
}

impl DiskPrompt {
    pub(super) fn new(model: Key, tokens: &[u32], namespace: &Namespace, long_rope: bool) -> Self {
        let Some(name) = namespace else { return Self::default() };
        let mut key = model.and(&**name);
        if long_rope {
            key = key.and("long");
        }
        let mut prefixes = Vec::new();
        for page in tokens.chunks_exact(PAGE_TOKENS) {
            key = key.and(page.iter().flat_map(|token| token.to_le_bytes()).collect::<Vec<u8>>());
            prefixes.push(key);
        }
        Self {
            tokens: tokens.to_vec(),
            namespace: namespace.clone(),
            long_rope,
            prefixes,
            used: Some(SystemTime::now()),
            is_restoring: true,
            ..Self::default()
        }
    }

    pub(super) fn pages(&self) -> usize {
        self.prefixes.len()
    }

    pub(super) fn is_saved(&self) -> bool {
        self.saved == self.pages()
    }

    /// The key of a page in a pool of pages, or of the recurrent state after that page.
    pub(super) fn key(&self, pool: usize, page: usize) -> Key {
        self.prefixes[page].and((pool as u64).to_le_bytes())
    }

    /// Later pages count as a little older. So they are evicted first, and what stays is still a prefix.
    pub(super) fn used(&self, page: usize) -> SystemTime {
        self.used.map_or(SystemTime::UNIX_EPOCH, |start| start - Duration::from_micros(page as u64))
    }

    /// Asks for the state at the last page boundary within `len` tokens.
    pub(crate) fn want_state(&mut self, len: usize) {
        let stop = (len / PAGE_TOKENS).min(self.pages()) * PAGE_TOKENS;
        if stop > 0 && !self.stops.contains(&stop) {
            self.stops.push(stop);
        }
    }

    /// Nothing marks where a plain text's question starts. With states at distances from the end that grow fourfold,
    /// another question costs about four times this one's tokens at most.
    pub(super) fn want_states_before_the_end(&mut self) {
        let start = self.reused * PAGE_TOKENS + MIN_TOKENS_PER_STATE;
        let end = self.pages() * PAGE_TOKENS;
        let mut distance = MIN_TOKENS_PER_STATE;
        while start + distance <= end {
            self.want_state(end - distance);
            distance *= 4;
        }
    }
}
