//! Waiting without the GIL, and so that Ctrl-C ends the wait.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Duration;

use pyo3::prelude::*;

use crate::errors::Error;
use crate::notices;

/// How long a signal may go unnoticed.
pub(crate) const PATIENCE: Duration = Duration::from_millis(50);

/// Tells work whether anybody still wants its result.
pub(crate) struct Caller(Weak<()>);

impl Caller {
    pub(crate) fn has_left(&self) -> bool {
        self.0.strong_count() == 0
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
    let (presence, (sender, result)) = (Arc::new(()), mpsc::channel());
    let caller = Caller(Arc::downgrade(&presence));
    std::thread::Builder::new().spawn(move || drop(sender.send(work(&caller))))?;
    until_ready(py, move || match result.recv_timeout(PATIENCE) {
        Ok(outcome) => Poll::Ready(outcome),
        Err(RecvTimeoutError::Timeout) => Poll::Pending,
        Err(_) => Poll::Ready(Err(Error::new_err("brisq has a bug; please report it, with what it printed"))),
    })?
}
