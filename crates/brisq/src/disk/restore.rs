//! Continuing a sequence with what the disk holds of its prompt.

use std::collections::HashSet;
use std::io;
use std::ops::Range;

use tensor_ir::PAGE_TOKENS;

use super::{DiskCache, Key, Trail};
use crate::Result;
use brisq_runtime::{KvCache, KvMemory, SequenceId};

/// The pages that are read in one step, so that running streams go on between them.
const PAGES_PER_STEP: usize = 16;

/// How many of a prompt's pages the disk can supply.
struct Reach {
    /// With all that it takes to go on from there.
    resumable: usize,
    /// Perhaps without the recurrent state. Another prompt parted from this one there.
    shared: usize,
}

impl DiskCache {
    /// Extends a sequence towards `most` tokens. It is to be called in each step while the trail is restoring.
    pub(crate) fn restore(&self, cache: &mut KvCache, id: SequenceId, trail: &mut Trail, most: usize) -> Result<()> {
        let (first, last) = (cache.len(id) / PAGE_TOKENS, trail.pages().min(most / PAGE_TOKENS));
        // A model that forgets can't stop halfway, where a window or a state may be missing.
        let limit = if cache.memory().needs_checkpoints() { last } else { last.min(first + PAGES_PER_STEP) };
        let mut unusable = HashSet::new();
        let reach = loop {
            let reach = self.reach(cache.memory(), trail, first..limit, &unusable);
            let known = unusable.len();
            let mut read = |pool, page, row: &mut [u8]| self.read(trail, pool, page, row, &mut unusable);
            if reach.resumable == first
                || cache.extend(id, &trail.tokens[..reach.resumable * PAGE_TOKENS], &mut read)?
                || unusable.len() == known
            {
                break reach;
            }
        };
        trail.reused = cache.len(id) / PAGE_TOKENS;
        trail.is_restoring = trail.reused == limit && limit < last;
        if cache.memory().states.is_some() {
            if reach.shared > trail.reused {
                trail.want_state(reach.shared * PAGE_TOKENS);
            }
            trail.want_states_before_the_end();
        }
        Ok(())
    }

    /// `pages` starts with the first page that isn't whole in memory.
    fn reach(&self, memory: &KvMemory, trail: &Trail, pages: Range<usize>, unusable: &HashSet<Key>) -> Reach {
        let is_usable = |key| self.folder.contains(key) && !unusable.contains(&key);
        let has = |pool, page| is_usable(trail.key(pool, page));
        let mut reach = Reach { resumable: pages.start, shared: pages.start };
        // For each group, the first page after its last gap.
        let mut unbroken = vec![0; memory.groups.len()];
        for page in pages {
            for (pool, since) in unbroken.iter_mut().enumerate() {
                *since = if has(pool, page) { *since } else { page + 1 };
            }
            let mut groups = memory.groups.iter().zip(&unbroken);
            if groups.clone().any(|(group, &since)| group.window.is_none() && since > 0) {
                break;
            }
            if groups.all(|(group, since)| since * PAGE_TOKENS <= group.first_visible((page + 1) * PAGE_TOKENS)) {
                reach.shared = page + 1;
                if memory.states.is_none() || has(memory.groups.len(), page) {
                    reach.resumable = page + 1;
                }
            }
        }
        reach
    }

    fn read(&self, trail: &Trail, pool: usize, page: usize, row: &mut [u8], unusable: &mut HashSet<Key>) -> bool {
        let key = trail.key(pool, page);
        let Err(error) = self.folder.read(key, row) else {
            self.touch(trail, pool, page);
            return true;
        };
        let path = self.folder.path_of(key);
        // It may have been evicted a moment ago.
        if error.kind() != io::ErrorKind::NotFound {
            log::warn!("{}: this entry of the prompt cache is ignored: {error}", path.display());
        }
        if error.kind() == io::ErrorKind::InvalidData {
            let _ = std::fs::remove_file(path);
        }
        unusable.insert(key);
        false
    }
}
