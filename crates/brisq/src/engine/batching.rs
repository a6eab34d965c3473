//! What each running request puts into the next batch.

use super::{Engine, Running};
use crate::{Error, Result};

impl Engine {
    /// Shares out the batch: a row for each stream, so that none stalls, then prompts in order, then drafts.
    pub(super) fn plan(&mut self) -> Result<()> {
        let cache = &self.network.cache;
        let mut rows = self.network.limits.batch;
        for running in &mut self.running {
            let is_ready = !running.awaits_encoder(cache);
            let Running { job, sequence, chunk, draft } = running;
            *chunk = usize::from(is_ready && job.tokens.len() - cache.len(*sequence) == 1).min(rows);
            rows -= *chunk;
            draft.tokens.clear();
        }
        let has_prompt = |running: &&mut Running| {
            running.chunk == 0 && !running.job.trail.is_restoring && !running.awaits_encoder(cache)
        };
        for Running { job, sequence, chunk, .. } in self.running.iter_mut().filter(has_prompt) {
            let done = cache.len(*sequence);
            // A recurrent state can be copied only between runs.
            let stops = job.checkpoints.iter().chain(&job.trail.stops).copied();
            let stops = stops.filter(|&len| len > done && cache.memory().states.is_some());
            *chunk = (stops.fold(job.tokens.len(), usize::min) - done).min(rows);
            // The graph has spare rows to finish a tile whose tokens all see each other.
            if *chunk > 0 {
                *chunk = job.tiles.visible_end(done + *chunk - 1) - done;
            }
            rows = rows.saturating_sub(*chunk);
        }
        let Some(speculator) = &mut self.speculator else { return Ok(()) };
        let streams = self.running.len();
        // Rows are cheap only while there are few, so the streams share one draft's length.
        let spare = rows.min(self.network.limits.outputs.saturating_sub(streams)).min(speculator.max_tokens);
        for Running { job, sequence, chunk, draft } in &mut self.running {
            if *chunk == 1 && cache.len(*sequence) + 1 == job.tokens.len() {
                let most = (spare / streams).min(job.remaining().saturating_sub(1));
                let most = most.min(self.network.room_before_long(job.tokens.len()));
                speculator.propose(draft, &job.tokens, &job.scope, job.pace, most)?;
            }
        }
        Ok(())
    }

    /// Gets pages for the batch. When the pool is full, the youngest jobs go back to the queue.
    pub(super) fn reserve(&mut self) -> Result<()> {
        let mut index = 0;
        while let Some(Running { job, sequence, chunk, draft }) = self.running.get_mut(index) {
            let len = job.tokens.len();
            if *chunk == 0 || self.network.cache.reserve(*sequence, *chunk + draft.tokens.len())? {
                index += 1;
            } else if !draft.tokens.is_empty() {
                draft.tokens.clear();
            } else if self.running.len() > 1 {
                let paused = self.stop(self.running.len() - 1);
                log::debug!("the KV pool is full, so a request of {} tokens is paused", paused.tokens.len());
                self.waiting.push_front(paused);
            } else {
                return Err(Error::context_exceeded(len, self.profile.context));
            }
        }
        Ok(())
    }
}
