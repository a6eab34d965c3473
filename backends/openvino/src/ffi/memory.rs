//! Memory that OpenVINO reads in place.

use std::fs::File;
use std::io;
use std::ops::{Deref, DerefMut};
use std::ptr::{NonNull, null_mut};

use memmap2::{Mmap, MmapMut};
use tensor_ir::{Error, ErrorKind, Result};

use super::api::{Api, Handle};

/// A view of a file that has no name, and whose written parts never change.
pub(crate) struct Mapping(Mmap);

impl Mapping {
    pub(crate) fn new(file: &File) -> io::Result<Self> {
        // SAFETY: only `Store` can reach the file, and it writes each part once, before that part is mapped.
        unsafe { Mmap::map(file) }.map(Self)
    }

    /// Lets the pages go, once a device has its own copy. They come back if they are read.
    pub(crate) fn release(&self) {
        #[cfg(unix)]
        // SAFETY: the mapping is shared and read-only, so it reads the same afterwards.
        let _ = unsafe { self.0.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
    }
}

impl Deref for Mapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

/// Bytes that start as zeros.
pub(crate) struct Memory {
    bytes: NonNull<[u8]>,
    _owner: Box<dyn Send + Sync>,
}

// SAFETY: it owns its bytes, as a `Box` does.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

impl Memory {
    /// It is committed only where it is touched.
    pub(super) fn ordinary(bytes: usize) -> Result<Self> {
        let mut pages = MmapMut::map_anon(bytes)
            .map_err(|error| Error::new(ErrorKind::OutOfMemory, format!("{bytes} bytes can't be had: {error}")))?;
        Ok(Self { bytes: NonNull::from(&mut *pages), _owner: Box::new(pages) })
    }

    /// # Safety
    /// `tensor` is a tensor that owns memory of the host's, and nothing else refers to it.
    pub(super) unsafe fn of_tensor(api: &Api, tensor: Handle) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            let bytes = contents(api, &tensor)?;
            bytes.cast::<u8>().write_bytes(0, bytes.len());
            Ok(Self { bytes, _owner: Box::new(tensor) })
        }
    }
}

impl Deref for Memory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the owner keeps the bytes in place, and they are reached only through `self`.
        unsafe { self.bytes.as_ref() }
    }
}

impl DerefMut for Memory {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { self.bytes.as_mut() }
    }
}

/// # Safety
/// `tensor` is a tensor.
pub(super) unsafe fn contents(api: &Api, tensor: &Handle) -> Result<NonNull<[u8]>> {
    let (mut data, mut len) = (null_mut(), 0);
    // SAFETY: the caller's promise.
    unsafe {
        api.check((api.tensor_data)(tensor.raw, &mut data))?;
        api.check((api.tensor_get_byte_size)(tensor.raw, &mut len))?;
    }
    let data = NonNull::new(data.cast()).ok_or_else(|| Error::new(ErrorKind::Failed, "OpenVINO gave no memory"))?;
    Ok(NonNull::slice_from_raw_parts(data, len))
}
