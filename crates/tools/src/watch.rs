//! Writes a file on another thread, so that the caller can stop the work even in the middle of a large tensor.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use brisq_formats::{Source, write_gguf};

use crate::error::{Error, Result};

const PATIENCE: Duration = Duration::from_millis(100);

/// `listen` hears the index of each tensor that is written, and `None` now and then in between. When it breaks, `stop`
/// is set, which the tensors of `source` should heed.
pub(crate) fn write_watched(
    source: &Source,
    output: &Path,
    stop: &AtomicBool,
    mut listen: impl FnMut(Option<usize>) -> ControlFlow<()>,
) -> Result<u64> {
    let is_stopped = || stop.load(Ordering::Relaxed);
    let written = std::thread::scope(|scope| {
        let ((report, reports), (answer, answers)) = (channel(), channel());
        let after_tensor = move |index| match report.send(index).ok().and_then(|()| answers.recv().ok()) {
            Some(false) => ControlFlow::Continue(()),
            _ => ControlFlow::Break(()),
        };
        let writer = std::thread::Builder::new().spawn_scoped(scope, || write_gguf(source, output, after_tensor));
        let writer = writer.map_err(|error| Error::Threads(error.to_string()))?;
        loop {
            let news = match reports.recv_timeout(PATIENCE) {
                Err(RecvTimeoutError::Disconnected) => break,
                news => news.ok(),
            };
            stop.store(is_stopped() || listen(news).is_break(), Ordering::Relaxed);
            if news.is_some() {
                // The writer waits for this, and so is there to get it.
                let _ = answer.send(is_stopped());
            }
        }
        Ok(writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
    });
    written.map_err(|error| if is_stopped() { Error::Cancelled } else { error })
}
