//! Waiting for replies: one request's events as an iterator, or those of many gathered.

use std::collections::HashMap;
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
                self.ended = is_last(&event);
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

/// Runs until the submitted requests have ended. Each event is looked at once, however many requests there are.
pub(crate) fn gather(engine: &mut Engine, ids: Vec<Result<RequestId>>) -> Vec<Result<Reply>> {
    let mut replies = Vec::new();
    let mut unfinished = HashMap::new();
    for (index, id) in ids.into_iter().enumerate() {
        if let Ok(id) = id {
            unfinished.insert(id, index);
        }
        replies.push(id.map(|_| Reply::default()));
    }
    let mut for_others = std::mem::take(&mut engine.events);
    while !unfinished.is_empty() {
        engine.step();
        for (id, event) in engine.events.drain(..) {
            let Some(&index) = unfinished.get(&id) else {
                for_others.push_back((id, event));
                continue;
            };
            if is_last(&event) {
                unfinished.remove(&id);
            }
            match (event, &mut replies[index]) {
                (Ok(event), Ok(reply)) => reply.push(event),
                (Err(error), reply) => *reply = Err(error),
                (Ok(_), Err(_)) => unreachable!("an error is a request's last event"),
            }
        }
    }
    engine.events = for_others;
    replies
}

pub(crate) fn is_last(event: &Result<Event>) -> bool {
    matches!(event, Ok(Event::Done(..)) | Err(_))
}
