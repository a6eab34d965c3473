//! Waiting without the GIL, and so that Ctrl-C ends the wait.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::task::Poll;
use std::time::Duration;

use pyo3::prelude::*;

use crate::errors::Error;
use crate::notices;

/// How long a signal may go unnoticed.
pub(crate) const PATIENCE: Duration = Duration::from_millis(50);

/// Tells work whether anybody still wants its result.
#[derive(Clone)]
pub(crate) struct Caller(Weak<Mailbox>);

/// The latest progress that the caller hasn't heard of: how much is done, and how much there is in all.
type Mailbox = Mutex<Option<(u64, u64)>>;

impl Caller {
    pub(crate) fn has_left(&self) -> bool {
        self.0.strong_count() == 0
    }

    pub(crate) fn report(&self, done: u64, total: u64) {
        if let Some(mailbox) = self.0.upgrade() {
            *mailbox.lock().unwrap_or_else(PoisonError::into_inner) = Some((done, total));
        }
    }
}

/// Repeats an attempt, which should take no longer than [`PATIENCE`], until it is ready.
pub(crate) fn until_ready<T: Send>(py: Python<'_>, mut attempt: impl FnMut() -> Poll<T> + Send) -> PyResult<T> {
    loop {
        let outcome = py.detach(&mut attempt);
        notices::pass_on(py)?;
        match outcome {
            Poll::Ready(value) => return Ok(value),
            Poll::Pending => py.check_signals()?,
        }
    }
}

/// Does work on a thread of its own, which an interrupted caller leaves behind.
pub(crate) fn aside<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce(&Caller) -> PyResult<T> + Send + 'static,
) -> PyResult<T> {
    aside_with_progress(py, None, work)
}

/// The same, and `progress` is called on this thread with what the work has reported. Its exception ends the work.
pub(crate) fn aside_with_progress<T: Send + 'static>(
    py: Python<'_>,
    progress: Option<&Bound<'_, PyAny>>,
    work: impl FnOnce(&Caller) -> PyResult<T> + Send + 'static,
) -> PyResult<T> {
    let mailbox = Arc::new(Mailbox::default());
    let caller = Caller(Arc::downgrade(&mailbox));
    let (sender, mut result) = mpsc::channel();
    std::thread::Builder::new().spawn(move || drop(sender.send(work(&caller))))?;
    loop {
        // Only a unique borrow of a receiver may go to code that runs without the GIL.
        let receiver = &mut result;
        let outcome = py.detach(move || receiver.recv_timeout(PATIENCE));
        notices::pass_on(py)?;
        let latest = mailbox.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some((progress, latest)) = progress.zip(latest)
            && let Err(error) = progress.call1(latest)
        {
            // The work ends when it finds its caller gone. Only then can another load have its memory.
            drop(mailbox);
            py.detach(move || drop(result.recv()));
            return Err(error);
        }
        match outcome {
            Ok(outcome) => return outcome,
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            Err(_) => return Err(Error::new_err("brisq has a bug; please report it, with what it printed")),
        }
    }
}
