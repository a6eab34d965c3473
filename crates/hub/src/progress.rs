//! Reports to the caller's callback, which may cancel.

use std::ops::ControlFlow;
use std::time::Duration;

use crate::error::{Error, Result};

/// How far a fetch has come. A model that is already cached reports nothing.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// What is going on.
    pub stage: Stage,
    /// The current file's path in the repository; empty while the repository is being listed.
    pub file: &'a str,
    /// Bytes on disk, over all the files that were missing. It falls back when a file has to start again.
    pub done: u64,
    /// The size of all the files that were missing; 0 while the repository is being listed.
    pub total: u64,
}

/// What a fetch is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Receiving the file.
    Downloading,
    /// Hashing what an earlier run, or another program, downloaded.
    Resuming,
    /// Waiting for another process that is downloading the same file.
    Waiting,
    /// Pausing before another attempt.
    Retrying,
}

pub(crate) type Callback<'a> = &'a mut dyn FnMut(&Progress<'_>) -> ControlFlow<()>;

/// Turns positions in one file into progress over all files.
pub(crate) struct Reporter<'a> {
    callback: Callback<'a>,
    file: String,
    before_file: u64,
    in_file: u64,
    total: u64,
}

impl<'a> Reporter<'a> {
    pub(crate) fn new(callback: Callback<'a>) -> Self {
        Self { callback, file: String::new(), before_file: 0, in_file: 0, total: 0 }
    }

    pub(crate) fn start_file(&mut self, file: &str, before_file: u64, total: u64) {
        file.clone_into(&mut self.file);
        self.before_file = before_file;
        self.in_file = 0;
        self.total = total;
    }

    pub(crate) fn report(&mut self, stage: Stage, in_file: u64) -> Result<()> {
        self.in_file = in_file;
        let done = self.before_file.saturating_add(in_file);
        match (self.callback)(&Progress { stage, file: &self.file, done, total: self.total }) {
            ControlFlow::Continue(()) => Ok(()),
            ControlFlow::Break(()) => Err(Error::Cancelled),
        }
    }

    /// Sleeps in short steps, so that the caller can still cancel.
    pub(crate) fn pause(&mut self, stage: Stage, mut left: Duration) -> Result<()> {
        loop {
            self.report(stage, self.in_file)?;
            if left.is_zero() {
                return Ok(());
            }
            let step = left.min(Duration::from_millis(100));
            std::thread::sleep(step);
            left -= step;
        }
    }
}
