//! An open device with its one stream.
//!
//! Work is queued only inside [`Context::submit`], which waits for it. So at any other time memory is free to be read,
//! written or freed.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;
use std::sync::Arc;

use tensor_ir::{Error, ErrorKind, Result};

use super::arguments::Descriptors;
use super::runtime::*;
use super::{Buffer, Buffers, Call, Cann, Handle, Pinned, driver};

/// An address or a handle, which CANN lets any thread use.
#[derive(Clone, Copy)]
pub(super) struct Shared(pub(super) Handle);

// SAFETY: a thread makes the context current before it passes this to CANN, and calls on a device never overlap.
unsafe impl Send for Shared {}
// SAFETY: likewise.
unsafe impl Sync for Shared {}

impl Shared {
    /// The address of some bytes in an allocation of `size`.
    pub(super) fn part(self, size: usize, start: usize, len: usize) -> Handle {
        assert!(start <= size && len <= size - start, "{len} bytes from {start} are outside a buffer of {size}");
        self.0.wrapping_byte_add(start)
    }
}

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
        with_ending(|| queue(&stream), || stream.wait())
    }

    pub(super) fn enter(&self) -> Result<&Runtime> {
        // SAFETY: the context is alive.
        unsafe { self.cann.runtime.aclrtSetCurrentContext(self.handle.0) }.map(|()| &self.cann.runtime)
    }

    /// Ends an object that nothing uses.
    pub(super) fn release(&self, end: unsafe fn(&Runtime, Handle) -> Result<()>, object: Shared) {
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
        let (to, from) = (to.address(0, len), from.address(0, len));
        // SAFETY: both sides have this many bytes, and are kept until the stream is idle.
        unsafe { self.runtime.aclrtMemcpyAsync(to, len, from, len, ACL_MEMCPY_HOST_TO_DEVICE, self.handle) }
    }

    /// Copies `len` bytes, between these offsets.
    pub(crate) fn download(&self, from: (&Buffer, usize), to: (&mut Pinned, usize), len: usize) -> Result<()> {
        let (to, from) = (to.0.address(to.1, len), from.0.address(from.1, len));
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
        if bytes > workspace.len()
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
        // SAFETY: the stream is alive, and the capture ends on this thread whatever `queue` does.
        unsafe {
            self.runtime.aclmdlRICaptureBegin(self.handle, ACL_MODEL_RI_CAPTURE_MODE_THREAD_LOCAL)?;
            with_ending(queue, || self.runtime.aclmdlRICaptureEnd(self.handle, &mut capture.model.0))?;
        }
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

/// Calls `end` after `work`, even if that fails or panics.
fn with_ending<T>(work: impl FnOnce() -> Result<T>, end: impl FnOnce() -> Result<()>) -> Result<T> {
    let (worked, ended) = (catch_unwind(AssertUnwindSafe(work)), end());
    worked.unwrap_or_else(|panic| resume_unwind(panic)).and_then(|result| ended.map(|()| result))
}
