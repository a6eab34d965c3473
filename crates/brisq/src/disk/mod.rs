//! The prompt cache on disk.
//!
//! An entry is one row of a pool: a page of keys and values, or a recurrent state at a page's end. It is named by a
//! digest of the model, the namespace and every token up to there. So prompts share the entries of a shared prefix,
//! and finding one takes no index.

mod entry;
mod file_size;
mod folder;
mod key;
mod prompt;
mod restore;
mod save;
mod writer;

use std::collections::VecDeque;
use std::path::Path;

use brisq_runtime::Namespace;

use self::folder::Folder;
pub(crate) use self::key::Key;
pub(crate) use self::prompt::DiskPrompt;
use self::writer::Writer;
use crate::{Error, Result};

/// Under a memory limit, a step waits while the writer has this much to do.
const LIMITED_QUEUE_BYTES: usize = 16 << 20;

pub(crate) struct DiskCache {
    folder: Folder,
    writer: Writer,
    model: Key,
    has_memory_limit: bool,
    /// The prompts of finished requests that aren't wholly saved.
    unfinished: VecDeque<DiskPrompt>,
}

impl DiskCache {
    /// `model` stands for all besides the prompt that decides a row's bytes.
    pub(crate) fn open(path: &Path, limit: u64, model: Key, has_memory_limit: bool) -> Result<Self> {
        let unusable = |error| {
            let message = format!("it can't hold the prompt cache: {error}; name a folder that you can write to");
            Error::invalid(message).in_file(path)
        };
        let folder = Folder::open(path, limit).map_err(unusable)?;
        let writer = Writer::start(folder.clone()).map_err(unusable)?;
        Ok(Self {
            folder,
            writer,
            model: model.and(entry::VERSION.to_le_bytes()),
            has_memory_limit,
            unfinished: VecDeque::new(),
        })
    }

    /// The memory that it takes under a limit: the queue, with room for a last page or state, and a state being read.
    pub(crate) fn limited_bytes(state_bytes: usize) -> u64 {
        2 * (LIMITED_QUEUE_BYTES as u64 + state_bytes as u64)
    }

    /// The entries of a prompt whose rows depend on `tokens` alone.
    pub(crate) fn prompt(&self, tokens: &[u32], namespace: &Namespace, long_rope: bool) -> DiskPrompt {
        DiskPrompt::new(self.model, tokens, namespace, long_rope)
    }
}
