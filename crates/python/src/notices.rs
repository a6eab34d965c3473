//! Notices, for Python's `logging`. They wait for a caller to pass them on: were the model's thread to take the GIL, it
//! could deadlock with one that holds it and waits for that thread to end.

use std::sync::{Mutex, PoisonError};

use log::{Level, LevelFilter};
use pyo3::prelude::*;

const MOST_WAITING: usize = 1000;

struct Queue(Mutex<Vec<(Level, String)>>);
static QUEUE: Queue = Queue(Mutex::new(Vec::new()));

impl log::Log for Queue {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        ["brisq", "tensor_ir"].iter().any(|ours| metadata.target().starts_with(ours))
    }

    fn log(&self, record: &log::Record<'_>) {
        let mut waiting = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if self.enabled(record.metadata()) && (waiting.len() < MOST_WAITING || record.level() <= Level::Warn) {
            waiting.push((record.level(), record.args().to_string()));
        }
    }

    fn flush(&self) {}
}

pub(crate) fn install() {
    // It fails only when it has been done before.
    let _ = log::set_logger(&QUEUE);
    log::set_max_level(LevelFilter::Debug);
}

pub(crate) fn pass_on(py: Python<'_>) -> PyResult<()> {
    let waiting = std::mem::take(&mut *QUEUE.0.lock().unwrap_or_else(PoisonError::into_inner));
    for (level, message) in waiting {
        // From 40 for errors down to 10 for details.
        let level = 50 - 10 * level as u32;
        py.import("logging")?.call_method1("getLogger", ("brisq",))?.call_method1("log", (level, message))?;
    }
    Ok(())
}
