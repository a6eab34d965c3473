//! Where a request meets the prompt cache on disk: as it starts, in each step, and as it stops.

use super::{Engine, Job, Running};
use crate::Result;

impl Engine {
    /// Names the entries of a job's prompt, as the job starts.
    pub(super) fn open_disk_prompt(&self, job: &mut Job) {
        let Some(disk) = &self.disk else { return };
        // An image's tokens lie beyond the vocabulary, and in another process they stand for another image.
        let prompt = &job.tokens[..job.usage.prompt_tokens];
        let first_image = prompt.iter().position(|&token| token as usize >= self.info.vocab_size);
        let prompt = &prompt[..first_image.unwrap_or(prompt.len())];
        job.disk_prompt = disk.prompt(prompt, &job.namespace, self.needs_long_rope(job));
        if self.network.cache.memory().states.is_some() {
            // A chat's first turn is its system prompt, which other chats share.
            let is_turn_end = |&token: &u32| self.info.tokenizer.text().is_end_of_generation(token);
            for &len in job.checkpoints.iter().chain(&prompt.iter().position(is_turn_end)) {
                job.disk_prompt.want_state(len);
            }
        }
    }

    /// Reads what the disk has of the running prompts, before a run.
    pub(super) fn restore_from_disk(&mut self) -> Result<()> {
        let Some(disk) = &mut self.disk else { return Ok(()) };
        let cache = &mut self.network.cache;
        disk.catch_up(cache)?;
        for Running { job, sequence, .. } in
            self.running.iter_mut().filter(|running| running.job.disk_prompt.is_restoring)
        {
            let before = cache.len(*sequence);
            let most = job.reusable().len();
            disk.restore(cache, *sequence, &mut job.disk_prompt, most)?;
            // After a pause, a job reads what it computed itself, which doesn't count as cached.
            if job.usage.cached_tokens == before && job.usage.generated_tokens == 0 {
                job.usage.cached_tokens = cache.len(*sequence);
            }
        }
        Ok(())
    }

    /// Saves what a run has computed. It must be called before the sliding windows free their pages.
    pub(super) fn save_to_disk(&mut self, index: usize) -> Result<()> {
        let Running { job, sequence, chunk, .. } = &mut self.running[index];
        let cache = &self.network.cache;
        let Some(disk) = &self.disk else { return Ok(()) };
        disk.save(cache.memory(), cache.sequence(*sequence), &mut job.disk_prompt, *chunk)
    }

    pub(super) fn close_disk_prompt(&mut self, job: &mut Job) {
        if let Some(disk) = &mut self.disk {
            disk.finish_later(std::mem::take(&mut job.disk_prompt));
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // After a panic the cache may be in any state.
        let Some(mut disk) = self.disk.take().filter(|_| !std::thread::panicking()) else { return };
        for running in self.running.drain(..) {
            disk.finish_later(running.job.disk_prompt);
        }
        if let Err(error) = disk.flush(&self.network.cache) {
            log::warn!("the last prompts weren't saved: {error}");
        }
    }
}
