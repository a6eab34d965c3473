//! Which waiting requests start, and from which cached prefix.

use tensor_ir::PAGE_TOKENS;

use super::{Engine, Job, Running};
use crate::cache::{Hit, common_prefix};
use crate::speculation::Draft;

/// The fewest shared tokens that are worth a wait or a checkpoint.
const WORTH_SHARING: usize = PAGE_TOKENS;

impl Engine {
    /// Starts waiting jobs in order, while there is a place, room in the batch, and memory for their prompts.
    pub(super) fn admit(&mut self) {
        let mut index = 0;
        while index < self.waiting.len() && self.has_room() {
            let job = &self.waiting[index];
            let hit = self.network.cache.find(job.reusable(), &job.scope, self.is_long(job));
            if let Some((leader, shared)) = self.leader(job, hit) {
                self.want_checkpoint(leader, shared);
                index += 1;
                continue;
            }
            // Every job needs room for one more token, or it would be paused at once.
            let goal = |job: &Job| job.tokens.len() + 1;
            let others = self.running.iter().map(|running| (running.sequence, goal(&running.job)));
            if !self.running.is_empty() && !self.network.cache.fits(hit, goal(job), others) {
                return;
            }
            if let Some(job) = self.waiting.remove(index) {
                self.start(job, hit);
            }
        }
    }

    fn has_room(&self) -> bool {
        let pending = |running: &Running| running.job.tokens.len() - self.network.cache.len(running.sequence);
        let limits = self.network.limits;
        let ready = self.running.iter().filter(|running| !running.awaits_encoder(&self.network.cache));
        self.running.len() < limits.sequences && ready.map(pending).sum::<usize>() < limits.batch
    }

    /// A running job that is about to compute a longer prefix of `job` than `hit`, and that prefix's length.
    fn leader(&self, job: &Job, hit: Hit) -> Option<(usize, usize)> {
        let peers =
            self.running.iter().enumerate().filter(|(_, peer)| job.scope.is_some() && peer.job.scope == job.scope);
        let peers = peers.filter(|(_, peer)| self.is_long(&peer.job) == hit.is_long);
        let ahead = peers.filter_map(|(index, peer)| {
            let shared = common_prefix(&peer.job.tokens, job.reusable());
            (shared >= hit.len + WORTH_SHARING && shared > self.network.cache.len(peer.sequence))
                .then_some((index, shared))
        });
        ahead.max_by_key(|&(_, shared)| shared)
    }

    fn start(&mut self, mut job: Job, hit: Hit) {
        let sequence = match self.network.cache.open(hit, job.scope.clone()) {
            Ok(sequence) => sequence,
            Err(error) => return job.finish(Err(error), &mut self.events),
        };
        job.start(hit.len);
        self.open_trail(&mut job);
        self.running.push(Running { job, sequence, chunk: 0, draft: Draft::default() });
        // Two prompts part here, as after a system prompt, and a third is likely to.
        if hit.common >= hit.len + WORTH_SHARING {
            self.want_checkpoint(self.running.len() - 1, hit.common);
        }
    }

    fn want_checkpoint(&mut self, index: usize, len: usize) {
        let checkpoints = &mut self.running[index].job.checkpoints;
        if self.profile.needs_checkpoints && !checkpoints.contains(&len) {
            checkpoints.push(len);
        }
    }
}
