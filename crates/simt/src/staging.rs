//! Copies between the host and the device. They pass through pinned memory, since drivers make others wait.
#![allow(unsafe_code)]

use std::sync::Arc;

use tensor_ir::Result;

use crate::queue::{Owned, Queue};
use crate::{Driver, Resource};

const BYTES: usize = 16 << 20;
/// A long write is queued in pieces, so that the device takes one while the host fills the next.
const PIECE_BYTES: usize = 1 << 20;
const ALIGNMENT: usize = 256;

pub(crate) struct Staging<D: Driver> {
    queue: Arc<Queue<D>>,
    pinned: Owned<D>,
    /// Queued writes may still read the bytes before this.
    used: usize,
}

impl<D: Driver> Staging<D> {
    pub(crate) fn new(queue: &Arc<Queue<D>>) -> Result<Self> {
        // SAFETY: memory is made of nothing.
        let pinned = unsafe { queue.create(Resource::Pinned(BYTES)) }?;
        Ok(Self { queue: queue.clone(), pinned, used: 0 })
    }

    pub(crate) fn wait(&mut self) -> Result<()> {
        self.queue.wait().map(|()| self.used = 0)
    }

    pub(crate) fn write(&mut self, buffer: &Owned<D>, offset: usize, bytes: &[u8]) -> Result<()> {
        for (index, piece) in bytes.chunks(PIECE_BYTES).enumerate() {
            let len = piece.len();
            if self.used + len > BYTES {
                self.wait()?;
            }
            let (device, host) = (buffer.range(offset + index * PIECE_BYTES, len), self.pinned.range(self.used, len));
            self.used += len.next_multiple_of(ALIGNMENT);
            // SAFETY: both ranges were checked, and no other queued copy uses this one on the host.
            self.queue.enter(|driver, stream| unsafe {
                piece.as_ptr().copy_to_nonoverlapping(host.0.cast(), len);
                driver.upload(stream, device, host, len)
            })?;
        }
        Ok(())
    }

    pub(crate) fn read(&mut self, buffer: &Owned<D>, offset: usize, bytes: &mut [u8]) -> Result<()> {
        if bytes.is_empty() {
            return self.wait();
        }
        for (index, piece) in bytes.chunks_mut(BYTES).enumerate() {
            let len = piece.len();
            let (device, host) = (buffer.range(offset + index * BYTES, len), self.pinned.range(0, len));
            // Should the wait fail, nothing is written here before another has succeeded.
            self.used = BYTES;
            // SAFETY: both ranges were checked, and the stream finishes the earlier writes first.
            self.queue.enter(|driver, stream| unsafe { driver.download(stream, device, host, len) })?;
            self.wait()?;
            // SAFETY: the copy has arrived.
            unsafe { piece.as_mut_ptr().copy_from_nonoverlapping(host.0.cast(), len) };
        }
        Ok(())
    }
}
