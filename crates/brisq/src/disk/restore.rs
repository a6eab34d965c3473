//! Continuing a sequence with what the disk holds of its prompt.

use std::collections::HashSet;
use std::io;
use std::ops::Range;

use brisq_runtime::{KvCache, KvMemory, SequenceId};
use tensor_ir::PAGE_TOKENS;

use super::{DiskCache, DiskPrompt, Key};
use crate::Result;

/// The pages that are read in one step, so that running streams go on between them.
const PAGES_PER_STEP: usize = 16;

/// How many of a prompt's pages the disk can supply.
struct Available {
    /// These come with all that it takes to go on from their end.
    resumable: usize,
    /// These may lack the recurrent state. Another prompt diverged from this one at their end.
    shared: usize,
}

impl DiskCache {
    /// Extends a sequence towards `most` tokens. It is to be called in each step while the prompt is restoring.
    pub(crate) fn restore(
        &self,
        cache: &mut KvCache,
        id: SequenceId,
        prompt: &mut DiskPrompt,
        most: usize,
    ) -> Result<()> {
        let first = cache.len(id) / PAGE_TOKENS;
        let last = prompt.pages().min(most / PAGE_TOKENS);
        // A model that needs checkpoints can't stop halfway, where a window or a state may be missing.
        let limit = if cache.memory().needs_checkpoints() { last } else { last.min(first + PAGES_PER_STEP) };
        let mut unusable = HashSet::new();
        // An entry may turn out to be damaged or gone. Then a shorter prefix is tried.
        let available = loop {
            let available = self.available(cache.memory(), prompt, first..limit, &unusable);
            let known = unusable.len();
            let mut read = |pool, page, row: &mut [u8]| self.read(prompt, pool, page, row, &mut unusable);
            if available.resumable == first
                || cache.extend(id, &prompt.tokens[..available.resumable * PAGE_TOKENS], &mut read)?
                || unusable.len() == known
            {
                break available;
            }
        };
        prompt.reused = cache.len(id) / PAGE_TOKENS;
        prompt.is_restoring = prompt.reused == limit && limit < last;
        if cache.memory().states.is_some() {
            if available.shared > prompt.reused {
                prompt.want_state(available.shared * PAGE_TOKENS);
            }
            prompt.want_states_before_the_end();
        }
        Ok(())
    }

    /// `pages` starts with the first page that isn't whole in memory.
    fn available(
        &self,
        memory: &KvMemory,
        prompt: &DiskPrompt,
        pages: Range<usize>,
        unusable: &HashSet<Key>,
    ) -> Available {
        let is_usable = |key| self.folder.contains(key) && !unusable.contains(&key);
        let has = |pool, page| is_usable(prompt.key(pool, page));
        let mut available = Available { resumable: pages.start, shared: pages.start };
        // For each group, the first page after its last gap.
        let mut unbroken = vec![0; memory.groups.len()];
        for page in pages {
            for (pool, since) in unbroken.iter_mut().enumerate() {
                if !has(pool, page) {
                    *since = page + 1;
                }
            }
            let mut groups = memory.groups.iter().zip(&unbroken);
            if groups.clone().any(|(group, &since)| group.window.is_none() && since > 0) {
                break;
            }
            if groups.all(|(group, since)| since * PAGE_TOKENS <= group.first_visible((page + 1) * PAGE_TOKENS)) {
                available.shared = page + 1;
                if memory.states.is_none() || has(memory.groups.len(), page) {
                    available.resumable = page + 1;
                }
            }
        }
        available
    }

    fn read(&self, prompt: &DiskPrompt, pool: usize, page: usize, row: &mut [u8], unusable: &mut HashSet<Key>) -> bool {
        let key = prompt.key(pool, page);
        let Err(error) = self.folder.read(key, row) else {
            self.touch(prompt, pool, page);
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
