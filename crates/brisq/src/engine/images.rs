//! Encoding the images of running requests. A step encodes one tile, so that no stream waits for a whole image.

use super::{Engine, Running};
use crate::Event;
use crate::cache::Cache;

impl Running {
    /// Whether its prompt waits for the encoder. Tiles within a reused prefix are never needed.
    pub(super) fn awaits_encoder(&self, cache: &Cache) -> bool {
        self.job.tiles.unencoded(cache.len(self.sequence)).next().is_some()
    }
}

impl Engine {
    /// Works on the oldest request that has a tile to encode. A failure, as of a damaged image, ends that one alone.
    pub(super) fn encode_tile(&mut self) {
        let cache = &self.network.cache;
        let Some(index) = self.running.iter().position(|running| running.awaits_encoder(cache)) else { return };
        let Running { job, sequence, .. } = &mut self.running[index];
        let unencoded = || job.tiles.unencoded(cache.len(*sequence));
        let outcome = unencoded().next().map_or(Ok(false), |tile| self.vision.advance(tile, &mut job.cut));
        match outcome {
            Ok(is_encoded) => {
                self.profile.encodings.trim();
                job.usage.encoded_tiles += usize::from(is_encoded);
                let (done, left) = (job.usage.encoded_tiles, unencoded().count());
                job.cut.take_if(|_| left == 0);
                self.events.push_back((job.id, Ok(Event::ImageProgress { done, total: done + left })));
            }
            Err(error) => self.stop(index).finish(Err(error), &mut self.events),
        }
    }
}
