//! A driver with its one stream, and the resources that live as long as work on that stream may use them.
#![allow(unsafe_code)]

use std::sync::Arc;

use tensor_ir::Result;

use crate::{Driver, Handle, Resource};

pub(crate) struct Queue<D: Driver> {
    pub(crate) driver: D,
    stream: Handle,
}

impl<D: Driver> Queue<D> {
    pub(crate) fn new(driver: D) -> Result<Arc<Self>> {
        // SAFETY: a stream is made of nothing.
        let stream = driver.enter(|| unsafe { driver.create(Resource::Stream) })?;
        Ok(Arc::new(Self { driver, stream }))
    }

    /// Calls `work` with the stream, and with the device current on this thread.
    pub(crate) fn enter<T>(&self, work: impl FnOnce(&D, Handle) -> Result<T>) -> Result<T> {
        self.driver.enter(|| work(&self.driver, self.stream))
    }

    pub(crate) fn wait(&self) -> Result<()> {
        // SAFETY: the stream is the driver's.
        self.enter(|driver, stream| unsafe { driver.wait(stream) })
    }

    /// # Safety
    /// A handle within `resource` is live, and of the sort that it asks for.
    pub(crate) unsafe fn create(self: &Arc<Self>, resource: Resource) -> Result<Owned<D>> {
        // SAFETY: by the caller's word.
        let handle = self.enter(|driver, _| unsafe { driver.create(resource) })?;
        Ok(Owned { queue: self.clone(), resource, handle })
    }

    /// # Safety
    /// The handle is that of `resource`, and isn't used again.
    unsafe fn destroy(&self, resource: Resource, handle: Handle) {
        // Drivers don't promise to wait before they free.
        // SAFETY: after the wait no work uses it. If the wait fails, no more work runs.
        let outcome = self.enter(|driver, stream| unsafe { driver.wait(stream).and(driver.destroy(resource, handle)) });
        if let Err(error) = outcome {
            log::debug!("{resource:?} wasn't freed cleanly: {error}");
        }
    }
}

impl<D: Driver> Drop for Queue<D> {
    fn drop(&mut self) {
        // SAFETY: this is the stream's last use.
        unsafe { self.destroy(Resource::Stream, self.stream) }
    }
}

/// One of a driver's resources, which is destroyed when it is dropped.
pub struct Owned<D: Driver> {
    queue: Arc<Queue<D>>,
    resource: Resource,
    handle: Handle,
}

impl<D: Driver> Owned<D> {
    pub(crate) fn handle(&self) -> Handle {
        self.handle
    }

    /// The address of a range in memory. Panics if the range isn't within it.
    pub(crate) fn range(&self, offset: usize, len: usize) -> Handle {
        let fits = |bytes: usize| offset <= bytes && len <= bytes - offset;
        assert!(matches!(self.resource, Resource::Memory(bytes) | Resource::Pinned(bytes) if fits(bytes)));
        self.handle.offset(offset)
    }
}

impl<D: Driver> Drop for Owned<D> {
    fn drop(&mut self) {
        // SAFETY: this is the handle's last use.
        unsafe { self.queue.destroy(self.resource, self.handle) }
    }
}
