//! What all connections share.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, mpsc};

use axum::http::StatusCode;
use brisq::{Embedder, MappedFiles, Preparer, Sampling, Tokenizer};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use crate::engine::Command;
use crate::failure::{Failure, Result};
use crate::keys::Keys;
use crate::memory::{Memory, Share};
use crate::metrics::Metrics;
use crate::{Options, limits};

pub(crate) struct App {
    pub(crate) options: Options,
    pub(crate) keys: Keys,
    pub(crate) is_on_loopback: bool,
    pub(crate) memory: Memory,
    pub(crate) commands: mpsc::Sender<Command>,
    places: Arc<Semaphore>,
    large_translations: Arc<Semaphore>,
    small_translations: Arc<Semaphore>,
    is_stopping: watch::Sender<bool>,
    metrics: Mutex<Metrics>,
    model: OnceLock<Loaded>,
}

/// What other threads know of the model.
pub(crate) struct Loaded {
    pub(crate) tokenizer: Tokenizer,
    pub(crate) context: usize,
    pub(crate) sequences: usize,
    pub(crate) accepts_images: bool,
    /// The numbers in an embedding; zero for a model that writes text.
    pub(crate) dimensions: usize,
    pub(crate) sampling: Sampling,
    pub(crate) files: MappedFiles,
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

/// A request's place in the queue, or among those that run, and the memory that it holds.
pub(crate) struct Place {
    _permit: OwnedSemaphorePermit,
    pub(crate) share: Share,
}

impl App {
    pub(crate) fn new(options: Options, keys: Keys, is_on_loopback: bool, commands: mpsc::Sender<Command>) -> Self {
        Self {
            options,
            keys,
            is_on_loopback,
            memory: Memory::default(),
            commands,
            places: Arc::new(Semaphore::new(0)),
            large_translations: Arc::new(Semaphore::new(limits::LARGE_TRANSLATIONS)),
            small_translations: Arc::new(Semaphore::new(limits::SMALL_TRANSLATIONS)),
            is_stopping: watch::Sender::new(false),
            metrics: Mutex::default(),
            model: OnceLock::new(),
        }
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

    pub(crate) fn take_place(&self, share: Share) -> Result<Place> {
        self.model()?;
        let full = |_| Failure::new(StatusCode::TOO_MANY_REQUESTS, "the queue is full; try again in a moment");
        let permit = Arc::clone(&self.places).try_acquire_owned().map_err(full)?;
        Ok(Place { _permit: permit, share })
    }

    /// Waits until a body of this size may be translated. Small ones never wait for large ones.
    pub(crate) async fn turn_to_translate(&self, body_bytes: usize) -> Result<OwnedSemaphorePermit> {
        let is_large = body_bytes > limits::LARGE_BODY_BYTES;
        let turns = if is_large { &self.large_translations } else { &self.small_translations };
        Arc::clone(turns).acquire_owned().await.map_err(Failure::internal)
    }

    pub(crate) fn stop(&self) {
        self.is_stopping.send_replace(true);
    }

    /// Waits until the server takes no more requests.
    pub(crate) async fn stopping(&self) {
        // This fails only without a sender, and `self` has it.
        let _ = self.is_stopping.subscribe().wait_for(|&is_stopping| is_stopping).await;
    }

    pub(crate) fn metrics(&self) -> MutexGuard<'_, Metrics> {
        self.metrics.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
