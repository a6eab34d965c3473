//! The thread that does all writing, so that no step waits for the disk unless memory is limited.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use super::Key;
use super::folder::Folder;

/// An entry to write. Without a row, it only notes that the entry was used.
pub(super) struct Task {
    pub(super) key: Key,
    pub(super) used: SystemTime,
    pub(super) row: Option<Vec<u8>>,
}

impl Task {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.row.as_ref().map_or(0, Vec::len)
    }
}

/// Dropping it waits for what is queued.
pub(super) struct Writer {
    thread: Option<(Sender<Task>, JoinHandle<()>)>,
    queued_bytes: Arc<AtomicUsize>,
}

impl Writer {
    pub(super) fn start(folder: Folder) -> io::Result<Self> {
        let (sender, tasks) = mpsc::channel();
        let queued_bytes = Arc::new(AtomicUsize::new(0));
        let queued = Arc::clone(&queued_bytes);
        let thread =
            thread::Builder::new().name("prompt cache".into()).spawn(move || work(&folder, &tasks, &queued))?;
        Ok(Self { thread: Some((sender, thread)), queued_bytes })
    }

    pub(super) fn queued_bytes(&self) -> usize {
        self.queued_bytes.load(Ordering::Relaxed)
    }

    /// Waits until the queue holds fewer bytes than these.
    pub(super) fn wait_until_below(&self, bytes: usize) {
        let is_working = || self.thread.as_ref().is_some_and(|(_, thread)| !thread.is_finished());
        while self.queued_bytes() >= bytes && is_working() {
            thread::sleep(Duration::from_millis(1));
        }
    }

    pub(super) fn send(&self, task: Task) {
        self.queued_bytes.fetch_add(task.bytes(), Ordering::Relaxed);
        if let Some((sender, _)) = &self.thread {
            let _ = sender.send(task);
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.thread.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

fn work(folder: &Folder, tasks: &Receiver<Task>, queued_bytes: &AtomicUsize) {
    let retire = |task: Task| {
        queued_bytes.fetch_sub(task.bytes(), Ordering::Relaxed);
    };
    let mut was_failing = false;
    let mut report = |outcome: io::Result<()>| {
        if let Err(error) = &outcome {
            if !was_failing {
                log::warn!("{}: prompts aren't being saved: {error}; replies are unaffected", folder.path.display());
            }
            // What waits behind would fail too, perhaps slowly, and hold up a stop.
            for task in tasks.try_iter() {
                retire(task);
            }
        }
        was_failing = outcome.is_err();
    };
    report(folder.tidy());
    for task in tasks {
        match &task.row {
            Some(row) => report(folder.write(task.key, row, task.used)),
            None => folder.touch(task.key, task.used),
        }
        retire(task);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiting_bounds_the_queue_and_loses_no_row() {
        const ROW_BYTES: usize = 64 << 10;
        let parent = tempfile::tempdir().unwrap();
        let folder = Folder::open(parent.path(), 1 << 30).unwrap();
        let writer = Writer::start(folder.clone()).unwrap();
        let keys = (0..40).map(|index| Key::default().and([index]));
        for key in keys.clone() {
            writer.wait_until_below(2 * ROW_BYTES);
            assert!(writer.queued_bytes() < 2 * ROW_BYTES);
            writer.send(Task { key, used: SystemTime::now(), row: Some(vec![1; ROW_BYTES]) });
        }
        drop(writer);
        assert_eq!(keys.filter(|&key| folder.contains(key)).count(), 40);
    }
}
