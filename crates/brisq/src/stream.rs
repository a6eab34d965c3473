//! One request's events as a blocking iterator.

use std::fmt;

use crate::engine::Engine;
use crate::{Event, Reply, RequestId, Result};

/// A reply in the making. The model works only while this is asked for its next event, and dropping it cancels.
#[must_use = "nothing is generated until the stream is read"]
pub struct Stream<'m> {
    engine: &'m mut Engine,
    id: RequestId,
    ended: bool,
}

impl<'m> Stream<'m> {
    pub(crate) fn new(engine: &'m mut Engine, id: RequestId) -> Self {
        Self { engine, id, ended: false }
    }

    /// Reads the remaining events into one reply.
    pub fn into_reply(self) -> Result<Reply> {
        let mut reply = Reply::default();
        for event in self {
            reply.push(event?);
        }
        Ok(reply)
    }

    /// Stops generating. What was held back and [`Event::Done`] still follow.
    pub fn cancel(&mut self) {
        self.engine.cancel(self.id);
    }
}

impl Iterator for Stream<'_> {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.ended {
            // Other requests' events stay queued for their own readers.
            let index = self.engine.events.iter().position(|(id, _)| *id == self.id);
            if let Some((_, event)) = index.and_then(|index| self.engine.events.remove(index)) {
                self.ended = matches!(event, Ok(Event::Done(..)) | Err(_));
                return Some(event);
            }
            self.engine.step();
        }
        None
    }
}

impl Drop for Stream<'_> {
    fn drop(&mut self) {
        self.cancel();
        self.engine.events.retain(|(id, _)| *id != self.id);
    }
}

impl fmt::Debug for Stream<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("id", &self.id).finish_non_exhaustive()
    }
}
