//! Memory on the device, and the host's memory that its stream can reach.

use std::ops::{Deref, DerefMut};
use std::ptr::null_mut;
use std::sync::Arc;

use tensor_ir::Result;

use super::arguments::describe;
use super::context::Shared;
use super::runtime::*;
use super::{Call, Context, Handle};
use crate::view::View;

/// Memory on the device.
pub(crate) struct Buffer {
    context: Arc<Context>,
    address: Shared,
    len: usize,
    /// The start and the descriptor of each matrix that has been [tiled](Self::tile).
    tiled: Vec<(usize, Shared)>,
}

impl Buffer {
    pub(crate) fn new(context: &Arc<Context>, len: usize) -> Result<Self> {
        let mut address = null_mut();
        if len > 0 {
            // SAFETY: it only writes the address.
            unsafe { context.enter()?.aclrtMalloc(&mut address, len, ACL_MEM_MALLOC_HUGE_FIRST) }?;
        }
        Ok(Self { context: Arc::clone(context), address: Shared(address), len, tiled: Vec::new() })
    }

    /// What a buffer really takes: CANN pads it, and gives a large one whole huge pages.
    pub(crate) fn footprint(len: usize) -> usize {
        let padded = len.next_multiple_of(32) + 32;
        if len > 1 << 20 { padded.next_multiple_of(2 << 20) } else { padded }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn clear(&self) -> Result<()> {
        // SAFETY: it is this buffer.
        unsafe { self.context.enter()?.aclrtMemset(self.address.0, self.len, 0, self.len) }
    }

    pub(crate) fn write(&self, start: usize, bytes: &[u8]) -> Result<()> {
        let (to, len) = (self.address(start, bytes.len()), bytes.len());
        // SAFETY: both sides have this many bytes.
        unsafe { self.context.enter()?.aclrtMemcpy(to, len, bytes.as_ptr().cast(), len, ACL_MEMCPY_HOST_TO_DEVICE) }
    }

    pub(crate) fn read(&self, start: usize, bytes: &mut [u8]) -> Result<()> {
        let (to, from, len) = (bytes.as_mut_ptr().cast(), self.address(start, bytes.len()), bytes.len());
        // SAFETY: both sides have this many bytes.
        unsafe { self.context.enter()?.aclrtMemcpy(to, len, from, len, ACL_MEMCPY_DEVICE_TO_HOST) }
    }

    /// Rewrites a matrix's rows in place as its tiles. Its descriptor is kept, as that is where CANN notes the shape
    /// from before: no new one can say it, and the quantized matmul needs it.
    pub(crate) fn tile(&mut self, matrix: View) -> Result<()> {
        let descriptor = describe(self.context.enter()?, self, &View { tiles: None, ..matrix.clone() })?;
        self.tiled.push((matrix.start, Shared(descriptor)));
        let (call, mut workspace) = (Call::TransMatmulWeight(matrix), Self::new(&self.context, 0)?);
        let grow = |workspace: &mut Self, bytes| Self::new(&self.context, bytes).map(|larger| *workspace = larger);
        self.context.submit(|stream| stream.launch(&call, &|_| self, &mut workspace, grow))
    }

    /// The kept descriptor, if the view is a tiled matrix that isn't transposed.
    pub(super) fn descriptor_of(&self, view: &View) -> Option<Handle> {
        let is_as_tiled = view.tiles.is_some() && view.is_dense();
        self.tiled.iter().find(|(start, _)| is_as_tiled && *start == view.start).map(|(_, descriptor)| descriptor.0)
    }

    pub(super) fn address(&self, start: usize, len: usize) -> Handle {
        self.address.part(self.len, start, len)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.tiled.iter().for_each(|&(_, descriptor)| self.context.release(Runtime::aclDestroyTensor, descriptor));
        self.context.release(Runtime::aclrtFree, self.address);
    }
}

/// The host's memory, which the stream can copy to and from.
pub(crate) struct Pinned {
    context: Arc<Context>,
    address: Shared,
    len: usize,
}

impl Pinned {
    pub(crate) fn new(context: &Arc<Context>, len: usize) -> Result<Self> {
        let (mut address, len) = (null_mut(), len.max(1));
        // SAFETY: the memory has this length once the call has succeeded.
        unsafe {
            context.enter()?.aclrtMallocHost(&mut address, len)?;
            address.cast::<u8>().write_bytes(0, len);
        }
        Ok(Self { context: Arc::clone(context), address: Shared(address), len })
    }

    pub(super) fn address(&self, start: usize, len: usize) -> Handle {
        self.address.part(self.len, start, len)
    }
}

impl Deref for Pinned {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised, and the stream writes them only while they are lent to it.
        unsafe { std::slice::from_raw_parts(self.address.0.cast(), self.len) }
    }
}

impl DerefMut for Pinned {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: likewise.
        unsafe { std::slice::from_raw_parts_mut(self.address.0.cast(), self.len) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.context.release(Runtime::aclrtFreeHost, self.address);
    }
}
