//! Progress and cancellation, between the threads that work and the one that called.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use rayon::ThreadPool;

use crate::error::{Error, Result};

/// How the time divides, roughly, in percent of that for the stages.
pub(crate) const OBSERVING: u64 = 45;
pub(crate) const ROUNDING: u64 = 40;
pub(crate) const ADVANCING: u64 = 15;
pub(crate) const MEASURING: u64 = 12;

/// Tuning's share, if it has those of the `sequences` that aren't `fitted`.
pub(crate) fn tuning_share(sequences: usize, fitted: usize) -> u64 {
    (50 * (sequences - fitted) / fitted) as u64
}

/// Counts work in hundredths of a weight.
#[derive(Default)]
pub(crate) struct Meter {
    done: AtomicU64,
    is_stopped: AtomicBool,
}

impl Meter {
    /// Notes that `weights` have had `percent` of their work. Fails if the work is to stop.
    pub(crate) fn tick(&self, weights: usize, percent: u64) -> Result<()> {
        self.done.fetch_add(weights as u64 * percent, Relaxed);
        self.check()
    }

    /// Fails if the work is to stop.
    pub(crate) fn check(&self) -> Result<()> {
        if self.is_stopped() { Err(Error::Cancelled) } else { Ok(()) }
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.is_stopped.load(Relaxed)
    }

    /// Does `work` in `pool`, while `listen` hears on this thread how many weights are done.
    pub(crate) fn watch(
        &self,
        pool: &ThreadPool,
        work: impl FnOnce() -> Result<()> + Send,
        mut listen: impl FnMut(u64) -> ControlFlow<()>,
    ) -> Result<()> {
        // The first report tells where the work starts, however soon it ends.
        let work = |report: &dyn Fn(()) -> ControlFlow<()>| match report(()) {
            ControlFlow::Continue(()) => pool.install(work),
            ControlFlow::Break(()) => Err(Error::Cancelled),
        };
        brisq_formats::watch(&self.is_stopped, work, |_| listen(self.done.load(Relaxed) / 100))
            .map_err(Error::threads)?
    }
}
