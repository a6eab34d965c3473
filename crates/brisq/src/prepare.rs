//! The work on a request that needs no device, so that other threads can do it while the model runs.

use std::fmt;
use std::sync::Arc;

use crate::engine::{Job, ModelInfo};
use crate::{Request, Result};

/// Checks and tokenizes requests for one model, and compiles their grammars. Clones are cheap, and work on any thread.
#[derive(Clone)]
pub struct Preparer(pub(crate) Arc<ModelInfo>);

/// A request that is ready for [`Model::enqueue`](crate::Model::enqueue).
pub struct Prepared {
    pub(crate) job: Box<Job>,
    pub(crate) info: Arc<ModelInfo>,
}

impl Preparer {
    /// Does all that takes longer for a larger request.
    pub fn prepare(&self, request: &Request) -> Result<Prepared> {
        // The model gives the real id.
        let job = Job::new(crate::RequestId(0), request, &self.0)?;
        Ok(Prepared { job: Box::new(job), info: Arc::clone(&self.0) })
    }
}

impl Prepared {
    /// The length of the prompt.
    pub fn prompt_tokens(&self) -> usize {
        self.job.usage.prompt_tokens
    }

    /// An estimate of the memory that it holds until it runs: its tokens and its compiled grammar.
    pub fn memory_bytes(&self) -> usize {
        self.job.memory_bytes()
    }
}

impl fmt::Debug for Preparer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Preparer").finish_non_exhaustive()
    }
}

impl fmt::Debug for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prepared").field("prompt_tokens", &self.prompt_tokens()).finish_non_exhaustive()
    }
}
