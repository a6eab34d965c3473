//! The one run of bytes in which OpenVINO wants all of a model's constants.
//!
//! A device makes its own copy of them, yet they must stay readable. So they lie in a file with no name, which costs no
//! memory once it is unused, and is gone when the process ends.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use tensor_ir::{Error, ErrorKind, Result};

use crate::ffi::Mapping;

pub(crate) const ALIGNMENT: usize = 64;

pub(crate) struct Store {
    file: Mutex<File>,
    folder: PathBuf,
}

impl Store {
    /// The folder for temporary files is the second choice, since it is often in memory.
    pub(crate) fn new(preferred: Option<&Path>) -> Result<Self> {
        let make = |folder: &Path| {
            let file = std::fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
            Ok(Self { file: Mutex::new(file.map_err(|error| fault(folder, &error))?), folder: folder.to_owned() })
        };
        preferred.map(make).filter(Result::is_ok).unwrap_or_else(|| make(&std::env::temp_dir()))
    }

    /// Makes room at the end, and gives its offset.
    pub(crate) fn reserve(&self, bytes: usize) -> Result<u64> {
        self.with(|file| {
            let offset = file.metadata()?.len();
            file.set_len(offset + bytes.max(1).next_multiple_of(ALIGNMENT) as u64).map(|()| offset)
        })
    }

    pub(crate) fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.with(|file| file.seek(SeekFrom::Start(offset)).and_then(|_| file.write_all(bytes)))
    }

    pub(crate) fn read(&self, offset: u64, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.with(|file| file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(&mut bytes)))?;
        Ok(bytes)
    }

    /// All that has been written so far.
    pub(crate) fn map(&self) -> Result<Mapping> {
        self.with(|file| Mapping::new(file))
    }

    fn with<T>(&self, action: impl FnOnce(&mut File) -> io::Result<T>) -> Result<T> {
        action(&mut self.file.lock().unwrap_or_else(PoisonError::into_inner))
            .map_err(|error| fault(&self.folder, &error))
    }
}

fn fault(folder: &Path, error: &io::Error) -> Error {
    let advice = "make room there, or name another folder in BRISQ_KERNEL_CACHE";
    Error::new(
        ErrorKind::Failed,
        format!("OpenVINO's weights can't be kept in {}: {error}; {advice}", folder.display()),
    )
}
