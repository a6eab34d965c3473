//! Copying a prompt's pages and states out of the device, for the writer.

use brisq_runtime::{KvCache, KvMemory, Sequence, common_prefix};
use tensor_ir::PAGE_TOKENS;

use super::writer::Task;
use super::{DiskCache, DiskPrompt, LIMITED_QUEUE_BYTES};
use crate::Result;

/// While the writer has this much to do, pages wait in the KV pool.
const MAX_QUEUED_BYTES: usize = 256 << 20;
/// The pages that a step copies besides those that it computed.
const CATCH_UP_PAGES: usize = 16;
/// The finished requests whose pages may still be waiting.
const MAX_UNFINISHED: usize = 64;

impl DiskCache {
    /// Saves what `sequence` holds of the prompt, after a run that added `computed` tokens to it.
    pub(crate) fn save(
        &self,
        memory: &KvMemory,
        sequence: &Sequence,
        prompt: &mut DiskPrompt,
        computed: usize,
    ) -> Result<()> {
        if prompt.is_restoring {
            return Ok(());
        }
        let len = sequence.tokens.len();
        let reached: Vec<usize> = prompt.stops.extract_if(.., |stop| *stop <= len).collect();
        for stop in reached {
            let pool = memory.groups.len();
            let page = stop / PAGE_TOKENS - 1;
            // A state can't wait, since the next run changes it. So it may overfill the queue.
            if sequence.state.is_some() && stop == len && self.writer.queued_bytes() < 2 * MAX_QUEUED_BYTES {
                self.put(prompt, pool, page, || memory.export(sequence, pool, 0))?;
            } else {
                self.touch(prompt, pool, page);
            }
        }
        self.save_pages(memory, sequence, len, prompt, computed.div_ceil(PAGE_TOKENS) + CATCH_UP_PAGES)
    }

    /// Takes the prompt of a request that has stopped, in case the disk is behind.
    pub(crate) fn finish_later(&mut self, prompt: DiskPrompt) {
        if !prompt.is_restoring && !prompt.is_saved() && self.unfinished.len() < MAX_UNFINISHED {
            self.unfinished.push_back(prompt);
        }
    }

    /// Goes on with the oldest of those prompts, from whichever sequence still holds its tokens.
    pub(crate) fn catch_up(&mut self, cache: &KvCache) -> Result<()> {
        let Some(mut prompt) = self.unfinished.pop_front() else { return Ok(()) };
        let holders = cache
            .in_namespace(&prompt.namespace, prompt.long_rope)
            .map(|held| (held, common_prefix(&held.tokens, &prompt.tokens)));
        if let Some((sequence, len)) = holders.max_by_key(|&(_, len)| len) {
            self.save_pages(cache.memory(), sequence, len, &mut prompt, CATCH_UP_PAGES)?;
            if prompt.saved < len / PAGE_TOKENS {
                self.unfinished.push_front(prompt);
            }
        }
        Ok(())
    }

    /// Hands the writer all that is left.
    pub(crate) fn flush(&mut self, cache: &KvCache) -> Result<()> {
        while !self.unfinished.is_empty() {
            self.writer.wait_until_below(MAX_QUEUED_BYTES);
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
        prompt: &mut DiskPrompt,
        most: usize,
    ) -> Result<()> {
        let end = prompt.pages().min(len / PAGE_TOKENS);
        let mut copied = 0;
        while prompt.saved < end && copied < most && self.writer.queued_bytes() < MAX_QUEUED_BYTES {
            let mut was_copied = false;
            for (pool, table) in sequence.tables.iter().enumerate() {
                // A sliding window may have let the page go.
                if let Some(index) = prompt.saved.checked_sub(table.start / PAGE_TOKENS) {
                    was_copied |= self.put(prompt, pool, prompt.saved, || memory.export(sequence, pool, index))?;
                }
            }
            copied += usize::from(was_copied);
            prompt.saved += 1;
        }
        Ok(())
    }

    /// Queues a row for the writer, and says whether it had to be copied. A row that was computed is written even if
    /// its file exists, because that file was not used and may be damaged.
    fn put(
        &self,
        prompt: &DiskPrompt,
        pool: usize,
        page: usize,
        export: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<bool> {
        let key = prompt.key(pool, page);
        let is_needed = page >= prompt.reused || !self.folder.contains(key);
        if is_needed && self.has_memory_limit {
            self.writer.wait_until_below(LIMITED_QUEUE_BYTES);
        }
        let row = is_needed.then(export).transpose()?;
        self.writer.send(Task { key, used: prompt.used(page), row });
        Ok(is_needed)
    }

    pub(super) fn touch(&self, prompt: &DiskPrompt, pool: usize, page: usize) {
        self.writer.send(Task { key: prompt.key(pool, page), used: prompt.used(page), row: None });
    }
}
