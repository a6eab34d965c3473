//! How weights get from their files into memory, and whether they are locked there.

use std::hint::black_box;
use std::io;

use brisq_formats::Tensor;
use tensor_ir::Bytes;

use crate::LoadOptions;

/// No system has smaller pages.
const PAGE_BYTES: usize = 4096;

#[derive(Clone, Copy)]
pub(crate) struct Residency {
    /// Whether a backend may keep a view of a mapped file.
    pub(crate) mmap: bool,
    pub(crate) mlock: bool,
}

impl Residency {
    pub(super) fn new(options: &LoadOptions) -> Self {
        Self { mmap: options.mmap, mlock: options.mlock }
    }

    /// Whether all weights are to be in memory once the model is loaded, those of its projector too.
    pub(crate) fn is_eager(self) -> bool {
        self.mlock || !self.mmap
    }

    /// A weight's bytes, for a backend to keep or to repack.
    pub(super) fn bytes(self, tensor: &Tensor) -> brisq_formats::Result<Bytes> {
        if !self.mmap {
            return tensor.read();
        }
        let bytes = tensor.data()?;
        if self.mlock {
            // Only pages that have been touched get locked.
            for byte in bytes.iter().step_by(PAGE_BYTES) {
                black_box(*byte);
            }
        }
        Ok(bytes)
    }

    /// Locks the weights if that is asked for. They must all be on their devices. As in llama.cpp, a failure is only
    /// a warning, since the answers are the same.
    pub(crate) fn lock(self) {
        if self.mlock
            && let Err(error) = lock_used_pages()
        {
            log::warn!("the weights aren't locked in memory: {error}");
        }
    }
}

/// Only a backend knows where it has repacked its weights to, so this locks what the process has mapped by now.
/// Pages that are still untouched, such as most of the KV cache, take no memory until they are used.
#[cfg(any(target_os = "linux", target_os = "android"))]
#[allow(unsafe_code)]
fn lock_used_pages() -> io::Result<()> {
    // SAFETY: the call takes no pointer, and changes no memory's content.
    if unsafe { libc::mlockall(libc::MCL_CURRENT | libc::MCL_ONFAULT) } == 0 {
        return Ok(());
    }
    let error = io::Error::last_os_error();
    Err(io::Error::new(error.kind(), format!("{error}; raise the limit on locked memory (ulimit -l)")))
}

#[cfg(not(any(target_os = "linux", target_os = "android")))]
fn lock_used_pages() -> io::Result<()> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "brisq can lock them only on Linux and Android"))
}
