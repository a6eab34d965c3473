//! Continuous batching: each step admits requests, runs one batch for all of them, and samples.

mod admission;
mod batching;
#[cfg(feature = "grammar")]
mod constraint;
mod images;
mod job;
mod long_rope;
mod persistence;
mod transcript;

use std::collections::VecDeque;
use std::sync::Arc;

pub(crate) use job::{Events, Job, ModelInfo};

use crate::disk::DiskCache;
use crate::sampling::Scratch;
use crate::speculation::{Draft, Speculator};
use crate::vision::Vision;
use crate::{Event, Finish, RequestId, Result};
use brisq_runtime::Network;
use brisq_runtime::SequenceId;

pub(crate) struct Engine {
    pub(crate) info: Arc<ModelInfo>,
    pub(crate) network: Network,
    pub(crate) events: Events,
    pub(crate) disk: Option<DiskCache>,
    speculator: Option<Speculator>,
    vision: Vision,
    waiting: VecDeque<Job>,
    /// In the order of admission. The last is paused first, so the first always gets on.
    running: Vec<Running>,
    scratch: Scratch,
    submitted: u64,
}

struct Running {
    job: Job,
    sequence: SequenceId,
    /// How many of the job's tokens this step computes.
    chunk: usize,
    /// Guesses at the tokens after them.
    draft: Draft,
}

impl Engine {
    pub(crate) fn new(info: ModelInfo, network: Network, speculator: Option<Speculator>, vision: Vision) -> Self {
        let (disk, events, waiting, running, scratch) = Default::default();
        Self {
            info: Arc::new(info),
            network,
            events,
            disk,
            speculator,
            vision,
            waiting,
            running,
            scratch,
            submitted: 0,
        }
    }

    /// The files that the model and its draft model read weights from.
    pub(crate) fn files(&self) -> crate::MappedFiles {
        let mut files = self.network.files().clone();
        if let Some(drafter) = self.speculator.as_ref().and_then(|speculator| speculator.drafter.as_ref()) {
            files.extend(drafter.network.files());
        }
        files
    }

    pub(crate) fn enqueue(&mut self, mut job: Job) -> RequestId {
        let id = RequestId(self.submitted);
        job.id = id;
        self.waiting.push_back(job);
        self.submitted += 1;
        id
    }

    pub(crate) fn cancel(&mut self, id: RequestId) {
        let job = match self.running.iter().position(|running| running.job.id == id) {
            Some(index) => Some(self.stop(index)),
            None => self.waiting.iter().position(|job| job.id == id).and_then(|index| self.waiting.remove(index)),
        };
        job.into_iter().for_each(|job| job.finish(Ok(Finish::Cancelled), &mut self.events));
    }

    /// The requests that run, and those that wait.
    pub(crate) fn load(&self) -> (usize, usize) {
        (self.running.len(), self.waiting.len())
    }

    pub(crate) fn clear_cache(&mut self) {
        self.network.cache.clear();
        self.info.images.clear();
        self.speculator.iter_mut().for_each(Speculator::clear_cache);
    }

    pub(crate) fn step(&mut self) {
        self.restart_outgrown();
        self.admit();
        self.encode_tile();
        if let Err(error) = self.run() {
            // A failed run leaves the device's states unspecified.
            while let Some(last) = self.running.len().checked_sub(1) {
                self.stop(last).finish(Err(error.clone()), &mut self.events);
            }
            self.clear_cache();
        }
    }

    fn run(&mut self) -> Result<()> {
        self.restore()?;
        self.plan()?;
        self.reserve()?;
        for Running { job, sequence, chunk, draft } in self.running.iter().filter(|running| running.chunk > 0) {
            let done = self.network.cache.len(*sequence);
            let count = chunk + draft.tokens.len();
            let outputs = if done + chunk == job.tokens.len() { chunk - 1..count } else { 0..0 };
            self.network.add(
                *sequence,
                job.tokens[done..][..*chunk].iter().chain(&draft.tokens).copied(),
                outputs,
                job.images.tiles.clone(),
            );
        }
        self.network.run()?;
        let (mut index, mut row) = (0, 0);
        while index < self.running.len() {
            self.commit(index)?;
            match self.sample(index, &mut row).transpose() {
                Some(outcome) => self.stop(index).finish(outcome, &mut self.events),
                None => index += 1,
            }
        }
        Ok(())
    }

    /// Records a job's chunk, and keeps the checkpoints that it has reached.
    fn commit(&mut self, index: usize) -> Result<()> {
        let (Running { job, sequence, chunk, .. }, cache) = (&self.running[index], &mut self.network.cache);
        let (start, end) = (cache.len(*sequence), cache.len(*sequence) + chunk);
        cache.commit(*sequence, &job.tokens[start..end]);
        for &len in job.checkpoints.iter().filter(|&&len| start < len && len <= end) {
            cache.checkpoint(*sequence, len)?;
        }
        if *chunk > 0 && end < job.tokens.len() {
            self.events.push_back((job.id, Ok(Event::Progress { done: end, total: job.tokens.len() })));
        }
        self.save(index)?;
        self.network.cache.slide(self.running[index].sequence);
        Ok(())
    }

    /// Samples from a job's rows of logits, which start at `row`. Each token is chosen as it would be without a
    /// draft; where it equals the draft's, the next row is of use too.
    fn sample(&mut self, index: usize, row: &mut usize) -> Result<Option<Finish>> {
        let Running { job, sequence, draft, .. } = &mut self.running[index];
        if self.network.cache.len(*sequence) < job.tokens.len() {
            return Ok(None);
        }
        let first = std::mem::replace(row, *row + 1 + draft.tokens.len());
        let mut accepted = 0;
        let finish = loop {
            let finish = job.advance(self.network.logits(first + accepted)?, &mut self.scratch, &mut self.events)?;
            if finish.is_some() || job.tokens.last() != draft.tokens.get(accepted) {
                break finish;
            }
            accepted += 1;
        };
        self.network.cache.commit(*sequence, &draft.tokens[..accepted]);
        self.network.cache.slide(*sequence);
        job.pace.record(draft.tokens.len(), accepted);
        job.usage.drafted_tokens += draft.tokens.len();
        job.usage.accepted_tokens += accepted;
        Ok(finish)
    }

    /// Takes a job off the running list. What it computed stays in the prefix cache.
    fn stop(&mut self, index: usize) -> Job {
        let Running { mut job, sequence, draft, .. } = self.running.remove(index);
        self.close_trail(&mut job);
        self.network.cache.keep(sequence);
        if let Some(speculator) = &mut self.speculator {
            speculator.finish(draft);
        }
        job
    }
}
