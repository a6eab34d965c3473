//! Requests that outgrow LongRoPE's short factors. As in transformers, all of their tokens are then computed again.

use super::{Engine, Job};

impl Engine {
    /// Whether a job's next token takes the long factors.
    pub(super) fn needs_long_rope(&self, job: &Job) -> bool {
        self.network.needs_long_rope(job.tokens.len())
    }

    /// Pauses the jobs that have just become long. They start again with a sequence of that kind.
    pub(super) fn restart_for_long_rope(&mut self) {
        for index in (0..self.running.len()).rev() {
            let running = &self.running[index];
            if self.needs_long_rope(&running.job) && !self.network.cache.sequence(running.sequence).long_rope {
                let job = self.stop(index);
                self.waiting.push_front(job);
            }
        }
    }
}
