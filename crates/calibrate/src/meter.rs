//! Progress and cancellation, between the threads that work and the one that called.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use rayon::ThreadPool;

use crate::error::{Error, Result};

const PATIENCE: Duration = Duration::from_millis(100);

/// How a stage's time divides, roughly, in percent.
pub(crate) const OBSERVING: u64 = 55;
pub(crate) const ROUNDING: u64 = 25;
pub(crate) const ADVANCING: u64 = 20;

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
        if self.is_stopped.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Does `work` in `pool`, while `listen` hears on this thread how many weights are done.
    pub(crate) fn watch(
        &self,
        pool: &ThreadPool,
        work: impl FnOnce() -> Result<()> + Send,
        mut listen: impl FnMut(u64) -> ControlFlow<()>,
    ) -> Result<()> {
        let (report, result) = channel();
        pool.in_place_scope(|scope| {
            scope.spawn(move |_| drop(report.send(work())));
            loop {
                if listen(self.done.load(Relaxed) / 100).is_break() {
                    self.is_stopped.store(true, Relaxed);
                }
                match result.recv_timeout(PATIENCE) {
                    Err(RecvTimeoutError::Timeout) => {}
                    // A worker that is gone has panicked, which the scope passes on.
                    result => break result.unwrap_or(Err(Error::Cancelled)),
                }
            }
        })
    }
}
