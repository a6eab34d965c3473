//! A model on a thread of its own, for any number of other threads.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::task::Poll;
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fmt, process};

use crate::stream::is_last;
use crate::{Device, Error, ErrorKind, Event, Finish, Model, Prepared, Preparer, Request, RequestId, Result};
use crate::{Sampling, Tokenizer};
use brisq_runtime::ensure;

/// A [`Model`] that runs on a thread of its own, and answers the requests of all other threads in one batch.
///
/// Clones are cheap. The model is dropped with the last of them and of their streams.
#[derive(Clone, Debug)]
pub struct SharedModel(Arc<Runner>);

#[derive(Debug)]
struct Runner {
    preparer: Preparer,
    device: Device,
    running: Option<(Sender<Order>, JoinHandle<()>)>,
    /// A forked process has no copy of the thread.
    process: u32,
}

type Order = (Prepared, Reader);

struct Reader {
    events: Sender<Result<Event>>,
    canceller: Canceller,
}

/// A reply of a [`SharedModel`], which is generated whether or not it is read. Dropping it cancels.
#[must_use = "dropping the stream cancels its request"]
pub struct SharedStream {
    /// `None` after the last event.
    events: Option<Receiver<Result<Event>>>,
    canceller: Canceller,
    _model: SharedModel,
}

/// Cancels a [`SharedStream`] from any thread.
#[derive(Clone, Debug)]
pub struct Canceller(Arc<AtomicBool>);

impl SharedModel {
    /// Starts the thread. Requests that the model has already are answered to nobody.
    pub fn new(model: Model) -> Result<Self> {
        let (preparer, device, (sender, requests)) = (model.preparer(), model.device().clone(), mpsc::channel());
        let thread = thread::Builder::new().name("brisq".into()).spawn(move || run(model, &requests));
        let thread = thread.map_err(|error| {
            Error::new(ErrorKind::OutOfMemory, format_args!("cannot start the model's thread: {error}"))
        })?;
        Ok(Self(Arc::new(Runner { preparer, device, running: Some((sender, thread)), process: process::id() })))
    }

    /// Checks and tokenizes a request on this thread, and starts its reply.
    pub fn generate(&self, request: &Request) -> Result<SharedStream> {
        ensure!(self.0.process == process::id(), "the model was loaded before this process forked; load it again here");
        let (prepared, (sender, events)) = (self.0.preparer.prepare(request)?, mpsc::channel());
        let canceller = Canceller(Arc::default());
        if let Some((requests, _)) = &self.0.running {
            // If the thread has gone, the stream says so.
            let _ = requests.send((prepared, Reader { events: sender, canceller: canceller.clone() }));
        }
        Ok(SharedStream { events: Some(events), canceller, _model: self.clone() })
    }

    /// As [`Model::tokenizer`].
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.0.preparer.0.tokenizer
    }

    /// As [`Model::context`].
    pub fn context(&self) -> usize {
        self.0.preparer.0.context
    }

    /// As [`Model::sampling`].
    pub fn sampling(&self, options: &Sampling) -> Result<Sampling> {
        self.0.preparer.0.sampling.complete(options)
    }

    /// As [`Model::device`].
    pub fn device(&self) -> &Device {
        &self.0.device
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        match self.running.take() {
            Some((requests, thread)) if self.process == process::id() => {
                drop(requests);
                let _ = thread.join();
            }
            forked => std::mem::forget(forked),
        }
    }
}

fn run(mut model: Model, requests: &Receiver<Order>) {
    let mut readers: HashMap<RequestId, Reader> = HashMap::new();
    loop {
        let Ok(awaited) = model.is_idle().then(|| requests.recv()).transpose() else { return };
        for (request, reader) in awaited.into_iter().chain(requests.try_iter()) {
            readers.insert(model.enqueue(request).expect("requests are prepared for this model"), reader);
        }
        readers.iter().filter(|(_, reader)| reader.canceller.is_cancelled()).for_each(|(&id, _)| model.cancel(id));
        for (id, event) in model.step() {
            let has_ended = is_last(&event);
            if let Some(reader) = readers.get(&id) {
                let _ = reader.events.send(event);
            }
            if has_ended {
                readers.remove(&id);
            }
        }
    }
}

impl SharedStream {
    /// As [`Iterator::next`], but gives up when no event has come for this long.
    pub fn next_within(&mut self, patience: Duration) -> Poll<Option<Result<Event>>> {
        while let Some(events) = &self.events {
            let event = match events.recv_timeout(patience) {
                Ok(event) => event,
                Err(RecvTimeoutError::Timeout) => return Poll::Pending,
                Err(_) => Err(Error::new(ErrorKind::Device, "the model's thread has failed; load the model again")),
            };
            self.events.take_if(|_| is_last(&event));
            match (event, self.canceller.is_cancelled()) {
                (Ok(Event::Done(_, usage)), true) => return Some(Ok(Event::Done(Finish::Cancelled, usage))).into(),
                (Ok(_), true) => {}
                (event, _) => return Some(event).into(),
            }
        }
        None.into()
    }

    /// A handle that ends this reply.
    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }
}

impl Iterator for SharedStream {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Poll::Ready(event) = self.next_within(Duration::MAX) {
                return event;
            }
        }
    }
}

impl Drop for SharedStream {
    fn drop(&mut self) {
        self.canceller.cancel();
    }
}

impl fmt::Debug for SharedStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedStream").field("has_ended", &self.events.is_none()).finish_non_exhaustive()
    }
}

impl Canceller {
    /// Ends the reply after the model's current step. What is unread is dropped, so the next event is the last.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}
