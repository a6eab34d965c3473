//! What all connections share.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, mpsc};

use axum::http::StatusCode;
use brisq::{Embedder, Preparer, Sampling, Tokenizer};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::engine::Command;
use crate::failure::{Failure, Result};
use crate::keys::Keys;
use crate::metrics::Metrics;
use crate::{Options, limits};

pub(crate) struct App {
    pub(crate) options: Options,
    pub(crate) keys: Keys,
    pub(crate) is_on_loopback: bool,
    /// A permit for each byte that large bodies may hold.
    pub(crate) body_bytes: Arc<Semaphore>,
    pub(crate) commands: mpsc::Sender<Command>,
    places: Arc<Semaphore>,
    metrics: Mutex<Metrics>,
    model: OnceLock<Loaded>,
}

/// What other threads know of the model.
pub(crate) struct Loaded {
    pub(crate) tokenizer: Tokenizer,
    pub(crate) context: usize,
    pub(crate) sequences: usize,
    pub(crate) accepts_images: bool,
    pub(crate) sampling: Sampling,
    pub(crate) work: Work,
}

pub(crate) enum Work {
    Text(Preparer),
    /// This lock is fair, so requests take turns.
    Embeddings(Arc<tokio::sync::Mutex<Embedder>>),
}

impl Loaded {
    pub(crate) fn preparer(&self) -> Result<&Preparer> {
        let refusal = "this server's model embeds or reranks, and writes no text; start another server for that";
        if let Work::Text(preparer) = &self.work { Ok(preparer) } else { Err(Failure::invalid(refusal)) }
    }

    pub(crate) fn embedder(&self) -> Result<&Arc<tokio::sync::Mutex<Embedder>>> {
        let refusal = "this server's model writes text; start a server with an embedding model, or with --embeddings";
        if let Work::Embeddings(embedder) = &self.work { Ok(embedder) } else { Err(Failure::invalid(refusal)) }
    }
}

/// A request's place in the queue, or among those that run.
pub(crate) type Place = OwnedSemaphorePermit;

impl App {
    pub(crate) fn new(options: Options, keys: Keys, is_on_loopback: bool, commands: mpsc::Sender<Command>) -> Self {
        let body_bytes = Arc::new(Semaphore::new(limits::ALL_BODIES_BYTES));
        let (places, metrics, model) = (Arc::new(Semaphore::new(0)), Mutex::default(), OnceLock::new());
        Self { options, keys, is_on_loopback, body_bytes, commands, places, metrics, model }
    }

    pub(crate) fn set_model(&self, model: Loaded) {
        self.places.add_permits(model.sequences.saturating_add(self.options.max_queue).min(Semaphore::MAX_PERMITS));
        self.model.get_or_init(|| model);
    }

    pub(crate) fn model(&self) -> Result<&Loaded> {
        self.model.get().ok_or_else(|| Failure::new(StatusCode::SERVICE_UNAVAILABLE, "Loading model"))
    }

    pub(crate) fn model_name(&self) -> &str {
        self.options.names.first().map_or("model", String::as_str)
    }

    pub(crate) fn take_place(&self) -> Result<Place> {
        self.model()?;
        let full = |_| Failure::new(StatusCode::TOO_MANY_REQUESTS, "the queue is full; try again in a moment");
        Arc::clone(&self.places).try_acquire_owned().map_err(full)
    }

    pub(crate) fn metrics(&self) -> MutexGuard<'_, Metrics> {
        self.metrics.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
