//! The images that a model has seen lately, and their rows.
//!
//! In a sequence, each of an image's rows is a token beyond any vocabulary, whose number no other image ever gets. So
//! the prefix cache tells images apart as it does words.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use brisq_runtime::{Namespace, TileRows, ensure};

use crate::{Image, Result};

const FIRST_TOKEN: u32 = 1 << 31;
/// An image that is forgotten counts as a new one when it comes again.
const MAX_IMAGES: usize = 4096;
const MAX_ROW_BYTES: usize = 256 << 20;

/// Two hashes of a namespace and an image's bytes. Their keys are secret, so nobody can make two images collide.
type Digest = [u64; 2];

pub(crate) struct CachedImage {
    pub(super) token: u32,
    /// Each tile's rows, once some request has needed them.
    pub(super) tiles: Vec<TileRows>,
}

/// It has a lock, because requests are prepared on any thread.
pub(crate) struct ImageCache {
    keys: [RandomState; 2],
    most_row_bytes: usize,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    /// The image that came last is last.
    known: VecDeque<(Digest, Arc<CachedImage>)>,
    /// How many images have been given a token.
    numbered: u32,
}

pub(crate) fn is_image_token(token: u32) -> bool {
    token >= FIRST_TOKEN
}

impl CachedImage {
    fn empty(token: u32, tiles: usize) -> Arc<Self> {
        Arc::new(Self { token, tiles: (0..tiles).map(|_| TileRows::default()).collect() })
    }

    fn bytes(&self) -> usize {
        self.tiles.iter().filter_map(|tile| tile.get()).map(|rows| size_of_val(&rows[..])).sum()
    }
}

impl ImageCache {
    /// The most that the rows take under a memory limit, which sets this aside.
    pub(crate) const LIMITED_ROW_BYTES: usize = 32 << 20;

    pub(crate) fn new(has_memory_limit: bool) -> Self {
        let most_row_bytes = if has_memory_limit { Self::LIMITED_ROW_BYTES } else { MAX_ROW_BYTES };
        Self { keys: Default::default(), most_row_bytes, entries: Mutex::default() }
    }

    /// As with prefixes, namespaces share nothing, and a request without one leaves nothing behind.
    pub(super) fn find_or_add(&self, image: &Image, namespace: &Namespace, tiles: usize) -> Result<Arc<CachedImage>> {
        let Some(namespace) = namespace else { return self.lock().add(tiles) };
        let digest = self.keys.each_ref().map(|key| key.hash_one((namespace, image.bytes())));
        self.lock().find(digest, tiles)
    }

    /// Frees the oldest rows. Their images keep their tokens, which cached prefixes may still hold.
    pub(crate) fn trim(&self) {
        let mut bytes = 0;
        for (_, image) in self.lock().known.iter_mut().rev() {
            bytes += image.bytes();
            if bytes > self.most_row_bytes && image.bytes() > 0 {
                *image = CachedImage::empty(image.token, image.tiles.len());
            }
        }
    }

    pub(crate) fn clear(&self) {
        self.lock().known.clear();
    }

    fn lock(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Entries {
    fn find(&mut self, digest: Digest, tiles: usize) -> Result<Arc<CachedImage>> {
        let known = self.known.iter().position(|(known, _)| *known == digest).and_then(|at| self.known.remove(at));
        let image = match known {
            Some((_, image)) => image,
            None => self.add(tiles)?,
        };
        self.known.push_back((digest, Arc::clone(&image)));
        self.known.drain(..self.known.len().saturating_sub(MAX_IMAGES));
        Ok(image)
    }

    fn add(&mut self, tiles: usize) -> Result<Arc<CachedImage>> {
        ensure!(self.numbered < FIRST_TOKEN - 1, "the model has seen two billion images; load it again");
        self.numbered += 1;
        Ok(CachedImage::empty(FIRST_TOKEN + self.numbered - 1, tiles))
    }
}
