//! Long work on another thread, so that the caller can show it and stop it even in the middle of a large tensor.

use std::io;
use std::ops::ControlFlow;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_millis(100);

/// Does `work` on another thread, and fails only if that can't be started.
///
/// `listen` is called on this thread: with each piece of news that the work reports, which waits for the answer, and
/// with `None` several times a second in between. Once it breaks it is not called again, and `stop` is set, which the
/// work should heed.
pub fn watch<News: Send, Outcome: Send>(
    stop: &AtomicBool,
    work: impl FnOnce(&dyn Fn(News) -> ControlFlow<()>) -> Outcome + Send,
    mut listen: impl FnMut(Option<News>) -> ControlFlow<()>,
) -> io::Result<Outcome> {
    thread::scope(|scope| {
        let (sender, reports) = channel();
        let (answer, answers) = channel();
        let report = move |news| match sender.send(news).ok().and_then(|()| answers.recv().ok()) {
            Some(false) => ControlFlow::Continue(()),
            _ => ControlFlow::Break(()),
        };
        let worker = thread::Builder::new().spawn_scoped(scope, move || work(&report))?;
        loop {
            let news = match reports.recv_timeout(PATIENCE) {
                Err(RecvTimeoutError::Disconnected) => break,
                news => news.ok(),
            };
            let is_awaited = news.is_some();
            if !stop.load(Relaxed) && listen(news).is_break() {
                stop.store(true, Relaxed);
            }
            if is_awaited {
                // The worker waits for this, and so is there to get it.
                let _ = answer.send(stop.load(Relaxed));
            }
        }
        Ok(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}
