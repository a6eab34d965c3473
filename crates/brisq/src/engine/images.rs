//! Encoding the images of running requests. A step encodes one tile, so that no stream waits for a whole image.

use brisq_runtime::KvCache;

use super::{Engine, Running};
use crate::Event;

impl Running {
    /// Whether its prompt waits for the encoder. Tiles within a reused prefix are never needed.
    pub(super) fn awaits_encoder(&self, cache: &KvCache) -> bool {
        self.job.images.tiles.unencoded(cache.len(self.sequence)).next().is_some()
    }
}

impl Engine {
    /// Works on the oldest request that has a tile to encode. A failure, as of a damaged image, ends that one alone.
    pub(super) fn encode_tile(&mut self) {
        let cache = &self.network.cache;
        let Ok(projector) = &self.info.projector else { return };
        let Some(index) = self.running.iter().position(|running| running.awaits_encoder(cache)) else { return };
        let Running { job, sequence, .. } = &mut self.running[index];
        let unencoded = || job.images.tiles.unencoded(cache.len(*sequence));
        let Some(tile) = unencoded().next() else { return };
        match self.vision.advance(projector, &job.images.sources[tile], &mut job.resized) {
            Ok(is_encoded) => {
                self.info.images.trim();
                job.usage.encoded_tiles += usize::from(is_encoded);
                let left = unencoded().count();
                if left == 0 {
                    job.resized = None;
                }
                let done = job.usage.encoded_tiles;
                self.events.push_back((job.id, Ok(Event::ImageProgress { done, total: done + left })));
            }
            Err(error) => self.stop(index).finish(Err(error), &mut self.events),
        }
    }
}
