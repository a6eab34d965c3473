//! Copying a prompt's pages and states out of the device, for the writer.

use tensor_ir::PAGE_TOKENS;

use super::writer::Task;
use super::{DiskCache, Trail};
use crate::Result;
use brisq_runtime::{KvCache, KvMemory, Sequence, common_prefix};

/// While the writer has this much to do, pages wait in the KV pool.
const MAX_QUEUED_BYTES: usize = 256 << 20;
/// The pages that a step copies besides those that it computed.
const CATCH_UP_PAGES: usize = 16;
/// The finished requests whose pages may still be waiting.
const MAX_UNFINISHED: usize = 64;

impl DiskCache {
    /// Saves what `sequence` holds of the trail, after a run that added `computed` tokens to it.
    pub(crate) fn save(
        &self,
        memory: &KvMemory,
        sequence: &Sequence,
        trail: &mut Trail,
        computed: usize,
    ) -> Result<()> {
        if trail.is_restoring {
            return Ok(());
        }
        let len = sequence.tokens.len();
        let reached: Vec<usize> = trail.stops.extract_if(.., |stop| *stop <= len).collect();
        for stop in reached {
            let (pool, page) = (memory.groups.len(), stop / PAGE_TOKENS - 1);
            // A state can't wait, since the next run changes it. So it may overfill the queue.
            match sequence.state.filter(|_| stop == len && self.writer.queued_bytes() < 2 * MAX_QUEUED_BYTES) {
                Some(row) => drop(self.put(memory, trail, pool, page, row)?),
                None => self.touch(trail, pool, page),
            }
        }
        self.save_pages(memory, sequence, len, trail, computed.div_ceil(PAGE_TOKENS) + CATCH_UP_PAGES)
    }

    /// Takes the trail of a request that has stopped, in case the disk is behind.
    pub(crate) fn finish_later(&mut self, trail: Trail) {
        if !trail.is_restoring && !trail.is_saved() && self.unfinished.len() < MAX_UNFINISHED {
            self.unfinished.push_back(trail);
        }
    }

    /// Goes on with the oldest of those trails, from whichever sequence still holds its tokens.
    pub(crate) fn catch_up(&mut self, cache: &KvCache) -> Result<()> {
        let Some(mut trail) = self.unfinished.pop_front() else { return Ok(()) };
        let holders = cache
            .in_namespace(&trail.namespace, trail.long_rope)
            .map(|held| (held, common_prefix(&held.tokens, &trail.tokens)));
        if let Some((sequence, len)) = holders.max_by_key(|&(_, len)| len) {
            self.save_pages(cache.memory(), sequence, len, &mut trail, CATCH_UP_PAGES)?;
            if trail.saved < len / PAGE_TOKENS {
                self.unfinished.push_front(trail);
            }
        }
        Ok(())
    }

    /// Hands the writer all that is left.
    pub(crate) fn flush(&mut self, cache: &KvCache) -> Result<()> {
        while !self.unfinished.is_empty() {
            if self.writer.queued_bytes() >= MAX_QUEUED_BYTES {
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
            self.catch_up(cache)?;
        }
        Ok(())
    }

    /// Goes through the pages within `len` tokens, until `most` have been copied or the queue is full.
    fn save_pages(
        &self,
        memory: &KvMemory,
        sequence: &Sequence,
        len: usize,
        trail: &mut Trail,
        most: usize,
    ) -> Result<()> {
        let (end, mut copied) = (trail.pages().min(len / PAGE_TOKENS), 0);
        while trail.saved < end && copied < most && self.writer.queued_bytes() < MAX_QUEUED_BYTES {
            let mut was_copied = false;
            for (pool, table) in sequence.tables.iter().enumerate() {
                // A sliding window may have let the page go.
                if let Some(index) = trail.saved.checked_sub(table.start / PAGE_TOKENS) {
                    was_copied |= self.put(memory, trail, pool, trail.saved, table.pages[index])?;
                }
            }
            copied += usize::from(was_copied);
            trail.saved += 1;
        }
        Ok(())
    }

    /// Says whether the row had to be copied. What was computed is written even if it has a file, which was of no
    /// use and may be damaged.
    fn put(&self, memory: &KvMemory, trail: &Trail, pool: usize, page: usize, row: u32) -> Result<bool> {
        let key = trail.key(pool, page);
        let is_needed = page >= trail.reused || !self.folder.contains(key);
        let row = is_needed.then(|| memory.pool(pool).export(row)).transpose()?;
        self.writer.send(Task { key, used: trail.used(page), row });
        Ok(is_needed)
    }

    pub(super) fn touch(&self, trail: &Trail, pool: usize, page: usize) {
        self.writer.send(Task { key: trail.key(pool, page), used: trail.used(page), row: None });
    }
}
