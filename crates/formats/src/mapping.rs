//! Read-only mappings of whole files, and views that give their pages back.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;

use memmap2::Mmap;
use tensor_ir::Bytes;

use crate::error::{Error, FETCH_AGAIN, Result};

/// Opens `path` if it is a regular file. Asking first matters: opening a pipe would wait for a writer.
pub(crate) fn open_regular(path: &Path) -> Result<(File, u64)> {
    let metadata = fs::metadata(path).map_err(Error::unreadable)?;
    if metadata.is_dir() {
        return Err(Error::new("this is a folder, not a file; name a file inside it"));
    }
    if !metadata.is_file() {
        return Err(Error::new("this is a pipe, socket or device, not a regular file; save it to a file first"));
    }
    Ok((File::open(path).map_err(Error::unreadable)?, metadata.len()))
}

/// A mapped file, unmapped with its last clone or view.
#[derive(Clone)]
pub(crate) struct Mapping(Arc<Mmap>);

impl Mapping {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let (file, len) = open_regular(path)?;
        if len == 0 {
            return Err(Error::new(format!("the file is empty; {FETCH_AGAIN}")));
        }
        // SAFETY: the mapping is read-only, and model files are documented as not to be changed in place while open.
        // This crate's writer replaces a file by renaming, which leaves existing mappings as they were.
        let map = unsafe { Mmap::map(&file) }.map_err(Error::unreadable)?;
        Ok(Self(Arc::new(map)))
    }

    /// Borrows `range`, whose pages leave this process's memory when the last clone of the result is dropped.
    pub(crate) fn view(&self, range: Range<usize>) -> Bytes {
        Bytes::new(View { mapping: self.clone(), range })
    }

    /// Lets the whole pages inside `range` go. They are read again from the file if anyone touches them.
    #[cfg(unix)]
    pub(crate) fn release(&self, range: Range<usize>) {
        // Where pages are larger the range is widened, which costs a neighbour one fault.
        const PAGE: usize = 4096;
        let (start, end) = (range.start.next_multiple_of(PAGE), range.end / PAGE * PAGE);
        if start < end {
            // SAFETY: the mapping is a shared, read-only view of a file, so dropped pages come back with the same
            // bytes and other borrows of them see no change. A failure only leaves the pages resident.
            let _ = unsafe { self.0.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, end - start) };
        }
    }

    /// Other systems trim clean mapped pages by themselves.
    #[cfg(not(unix))]
    pub(crate) fn release(&self, _range: Range<usize>) {}
}

impl Deref for Mapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

struct View {
    mapping: Mapping,
    range: Range<usize>,
}

impl AsRef<[u8]> for View {
    fn as_ref(&self) -> &[u8] {
        &self.mapping[self.range.clone()]
    }
}

impl Drop for View {
    fn drop(&mut self) {
        self.mapping.release(self.range.clone());
    }
}
