//! An open device with its one stream, and what lives on it.
//!
//! Work is queued only inside [`Context::submit`], which waits for it. So at any other time memory is free to be read,
//! written or freed.

use std::ops::{Deref, DerefMut};
use std::ptr::null_mut;
use std::sync::Arc;

use tensor_ir::{Error, ErrorKind, Result};

use super::arguments::Descriptors;
use super::runtime::*;
use super::{Buffers, Call, Cann, Handle, driver};

/// An address or a handle, which CANN lets any thread use.
#[derive(Clone, Copy)]
struct Shared(Handle);

// SAFETY: a thread makes the context current before it passes this to CANN, and calls on a device never overlap.
unsafe impl Send for Shared {}
// SAFETY: likewise.
unsafe impl Sync for Shared {}

pub(crate) struct Context {
    cann: &'static Cann,
    handle: Shared,
    stream: Shared,
}

impl Context {
    pub(crate) fn open(cann: &'static Cann, index: usize) -> Result<Arc<Self>> {
        let mut handle = null_mut();
        // SAFETY: it only writes the handle, and makes the context current.
        unsafe { cann.runtime.aclrtCreateContext(&mut handle, index as i32) }.map_err(driver::explain)?;
        let mut context = Self { cann, handle: Shared(handle), stream: Shared(null_mut()) };
        // SAFETY: it only writes the handle.
        unsafe { cann.runtime.aclrtCreateStream(&mut context.stream.0) }?;
        Ok(Arc::new(context))
    }

    /// The free bytes, and all of them. A chip with no HBM answers for its DDR.
    pub(crate) fn memory(&self) -> Result<(usize, usize)> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: it only writes the numbers.
        unsafe { self.enter()?.aclrtGetMemInfo(ACL_HBM_MEM, &mut free, &mut total) }?;
        Ok((free, total))
    }

    /// Waits for what `queue` puts on the stream, even if it fails halfway. Until then the caller keeps every buffer.
    pub(crate) fn submit<T>(self: &Arc<Self>, queue: impl FnOnce(&Stream<'_>) -> Result<T>) -> Result<T> {
        let stream = Stream { context: self, runtime: self.enter()?, handle: self.stream.0 };
        let (queued, waited) = (queue(&stream), stream.wait());
        queued.and_then(|result| waited.map(|()| result))
    }

    fn enter(&self) -> Result<&Runtime> {
        // SAFETY: the context is alive.
        unsafe { self.cann.runtime.aclrtSetCurrentContext(self.handle.0) }.map(|()| &self.cann.runtime)
    }

    /// Ends an object that nothing uses.
    fn release(&self, end: unsafe fn(&Runtime, Handle) -> Result<()>, object: Shared) {
        if !object.0.is_null() {
            // SAFETY: each owner passes the function for its own object, once.
            _ = self.enter().and_then(|runtime| unsafe { end(runtime, object.0) }).inspect_err(|e| log::debug!("{e}"));
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.release(Runtime::aclrtDestroyStream, self.stream);
        self.release(Runtime::aclrtDestroyContext, self.handle);
    }
}

/// Memory on the device.
pub(crate) struct Buffer {
    context: Arc<Context>,
    address: Shared,
    len: usize,
}

impl Buffer {
    pub(crate) fn new(context: &Arc<Context>, len: usize) -> Result<Self> {
        let mut address = null_mut();
        if len > 0 {
            // SAFETY: it only writes the address.
            unsafe { context.enter()?.aclrtMalloc(&mut address, len, ACL_MEM_MALLOC_HUGE_FIRST) }?;
        }
        Ok(Self { context: Arc::clone(context), address: Shared(address), len })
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

    pub(super) fn address(&self, start: usize, len: usize) -> Handle {
        assert!(start + len <= self.len, "{len} bytes from {start} are outside a buffer of {}", self.len);
        self.address.0.wrapping_byte_add(start)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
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

/// Launches that ACL Graph has recorded. It must be dropped before any buffer that they use.
pub(crate) struct Capture {
    context: Arc<Context>,
    model: Shared,
}

impl Drop for Capture {
    fn drop(&mut self) {
        self.context.release(Runtime::aclmdlRIDestroy, self.model);
    }
}

/// The stream, while its context is current.
pub(crate) struct Stream<'a> {
    context: &'a Arc<Context>,
    runtime: &'a Runtime,
    handle: Handle,
}

impl Stream<'_> {
    pub(crate) fn wait(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { self.runtime.aclrtSynchronizeStream(self.handle) }
    }

    /// Copies the first `len` bytes.
    pub(crate) fn upload(&self, from: &Pinned, to: &Buffer, len: usize) -> Result<()> {
        let (to, from) = (to.address(0, len), from[..len].as_ptr().cast());
        // SAFETY: both sides have this many bytes, and are kept until the stream is idle.
        unsafe { self.runtime.aclrtMemcpyAsync(to, len, from, len, ACL_MEMCPY_HOST_TO_DEVICE, self.handle) }
    }

    /// Copies `len` bytes, between these offsets.
    pub(crate) fn download(&self, from: (&Buffer, usize), to: (&mut Pinned, usize), len: usize) -> Result<()> {
        assert!(to.1 + len <= to.0.len, "an output is outside the staging memory");
        let (to, from) = (to.0.address.0.wrapping_byte_add(to.1), from.0.address(from.1, len));
        // SAFETY: both sides have this many bytes, and are left alone until the stream is idle.
        unsafe { self.runtime.aclrtMemcpyAsync(to, len, from, len, ACL_MEMCPY_DEVICE_TO_HOST, self.handle) }
    }

    /// Queues an operator whose ids have been checked. If it needs more than `workspace`, `grow` gets that many bytes.
    pub(crate) fn launch(
        &self,
        call: &Call,
        buffers: Buffers<'_, '_>,
        workspace: &mut Buffer,
        grow: impl FnOnce(&mut Buffer, usize) -> Result<()>,
    ) -> Result<()> {
        let mut descriptors = Descriptors::new(self.runtime, buffers);
        let prepared = self.context.cann.operators.prepare(call, &mut descriptors)?;
        self.runtime.check(prepared.status, prepared.name)?;
        let (bytes, executor) = (prepared.workspace_bytes as usize, prepared.executor);
        if bytes > workspace.len
            && let Err(error) = grow(workspace, bytes)
        {
            // SAFETY: the executor is unused. Only a repeatable one may be destroyed.
            _ = unsafe {
                let runtime = self.runtime;
                runtime.aclSetAclOpExecutorRepeatable(executor).and_then(|()| runtime.aclDestroyAclOpExecutor(executor))
            };
            return Err(error);
        }
        // SAFETY: the executor is used once, and each view and the workspace lie within a buffer.
        let status = unsafe { (prepared.execute)(workspace.address(0, bytes), bytes as u64, executor, self.handle) };
        self.runtime.check(status, prepared.name)
    }

    /// Records what `queue` launches, without running it.
    pub(crate) fn capture(&self, queue: impl FnOnce() -> Result<()>) -> Result<Capture> {
        let mut capture = Capture { context: Arc::clone(self.context), model: Shared(null_mut()) };
        // SAFETY: the stream is alive, and the capture ends on this thread whatever `queue` gives.
        let (queued, ended) = unsafe {
            self.runtime.aclmdlRICaptureBegin(self.handle, ACL_MODEL_RI_CAPTURE_MODE_THREAD_LOCAL)?;
            (queue(), self.runtime.aclmdlRICaptureEnd(self.handle, &mut capture.model.0))
        };
        queued.and(ended)?;
        if capture.model.0.is_null() {
            return Err(Error::new(ErrorKind::Failed, "the capture is empty"));
        }
        Ok(capture)
    }

    pub(crate) fn replay(&self, capture: &Capture) -> Result<()> {
        // SAFETY: a capture never outlives its buffers.
        unsafe { self.runtime.aclmdlRIExecuteAsync(capture.model.0, self.handle) }
    }
}
