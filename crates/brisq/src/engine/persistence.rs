//! Where a request meets the prompt cache on disk: as it starts, in each step, and as it stops.

use super::{Engine, Job, Running};
use crate::Result;

impl Engine {
    /// Gives a job that starts its trail.
    pub(super) fn open_trail(&self, job: &mut Job) {
        let Some(disk) = &self.disk else { return };
        // An image's tokens lie beyond the vocabulary, and in another process they stand for another image.
        let is_text = |token: &&u32| (**token as usize) < self.info.vocab_size;
        let prompt = &job.tokens[..job.tokens[..job.usage.prompt_tokens].iter().take_while(is_text).count()];
        job.trail = disk.trail(prompt, &job.namespace, self.is_long(job));
        if self.network.cache.memory().states.is_some() {
            // A chat's first turn is its system prompt, which other chats share.
            let is_turn_end = |&token: &u32| self.info.tokenizer.text().is_end_of_generation(token);
            for &len in job.checkpoints.iter().chain(&prompt.iter().position(is_turn_end)) {
                job.trail.want_state(len);
            }
        }
    }

    /// Before a run.
    pub(super) fn restore(&mut self) -> Result<()> {
        let (Some(disk), cache) = (&mut self.disk, &mut self.network.cache) else { return Ok(()) };
        disk.catch_up(cache)?;
        for Running { job, sequence, .. } in self.running.iter_mut().filter(|running| running.job.trail.is_restoring) {
            let (before, most) = (cache.len(*sequence), job.reusable().len());
            disk.restore(cache, *sequence, &mut job.trail, most)?;
            // After a pause, a job reads what it computed itself.
            if job.usage.cached_tokens == before && job.usage.generated_tokens == 0 {
                job.usage.cached_tokens = cache.len(*sequence);
            }
        }
        Ok(())
    }

    /// After a run, before windows slide.
    pub(super) fn save(&mut self, index: usize) -> Result<()> {
        let (Running { job, sequence, chunk, .. }, cache) = (&mut self.running[index], &self.network.cache);
        let Some(disk) = &self.disk else { return Ok(()) };
        disk.save(cache.memory(), cache.sequence(*sequence), &mut job.trail, *chunk)
    }

    pub(super) fn close_trail(&mut self, job: &mut Job) {
        if let Some(disk) = &mut self.disk {
            disk.finish_later(std::mem::take(&mut job.trail));
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // After a panic the cache may be in any state.
        let Some(mut disk) = self.disk.take().filter(|_| !std::thread::panicking()) else { return };
        self.running.drain(..).for_each(|running| disk.finish_later(running.job.trail));
        if let Err(error) = disk.flush(&self.network.cache) {
            log::warn!("the last prompts weren't saved: {error}");
        }
    }
}
