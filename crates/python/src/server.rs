//! brisq's HTTP server on a free port of loopback, for a replica of `brisq.ray` to pass requests to.

use std::path::PathBuf;
use std::thread::JoinHandle;

use brisq::{Embedder, Model};
use brisq_server::{Options, Stopper};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::errors::{Error, invalid, raise};
use crate::waiting::aside;
use crate::{loading, notices};

#[pyclass(frozen)]
pub(crate) struct Server {
    #[pyo3(get)]
    url: String,
    stopper: Stopper,
    thread: JoinHandle<()>,
}

#[pymethods]
impl Server {
    #[new]
    fn new(
        path: PathBuf,
        options: &Bound<'_, PyDict>,
        embeds: bool,
        name: String,
        keys: Vec<String>,
    ) -> PyResult<Self> {
        let (py, loading, mut options) = (options.py(), loading::options(options)?, Options::default());
        (options.port, options.page, options.names, options.api_keys) = (0, false, vec![name], keys);
        options.model_path.clone_from(&path);
        aside(py, move |_| {
            let server = brisq_server::Server::start(options).map_err(invalid)?;
            let (url, stopper, thread) = (server.url(), server.stopper(), std::thread::Builder::new());
            let thread = if embeds {
                let embedder = Embedder::load_with(path, &loading).map_err(raise)?;
                thread.spawn(move || server.serve_embeddings(embedder))
            } else {
                let mut model = Model::load_with(path, &loading).map_err(raise)?;
                thread.spawn(move || {
                    server.serve(&mut model).unwrap_or_else(|error| log::error!(target: "brisq", "{error}"))
                })
            };
            Ok(Self { url, stopper, thread: thread? })
        })
    }

    /// Fails if the model no longer runs.
    fn check(&self, py: Python<'_>) -> PyResult<()> {
        notices::pass_on(py)?;
        if self.thread.is_finished() { Err(Error::new_err("the model's thread has ended")) } else { Ok(()) }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stopper.stop();
    }
}
