//! The images that a model has seen lately, and their rows.
//!
//! In a sequence, each of an image's rows is a token beyond any vocabulary, whose number no other image ever gets. So
//! the prefix cache tells images apart as it does words.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use crate::cache::Scope;
use crate::error::ensure;
use crate::{Image, Result};

const FIRST_TOKEN: u32 = 1 << 31;
/// An image that is forgotten counts as a new one when it comes again.
const MAX_IMAGES: usize = 4096;
const MAX_ROW_BYTES: usize = 256 << 20;

/// Two hashes of a namespace and an image's bytes. Their keys are secret, so nobody can make two images collide.
type Digest = [u64; 2];

pub(crate) struct Encoding {
    pub(super) token: u32,
    /// Each tile's rows, once some request has needed them.
    pub(super) tiles: Vec<OnceLock<Vec<f32>>>,
}

/// Requests are prepared on any thread.
#[derive(Default)]
pub(crate) struct Encodings {
    keys: [RandomState; 2],
    register: Mutex<Register>,
}

#[derive(Default)]
struct Register {
    /// The image that came last is last.
    known: VecDeque<(Digest, Arc<Encoding>)>,
    numbered: u32,
}

pub(crate) fn is_image(token: u32) -> bool {
    token >= FIRST_TOKEN
}

impl Encoding {
    fn empty(token: u32, tiles: usize) -> Arc<Self> {
        Arc::new(Self { token, tiles: vec![OnceLock::new(); tiles] })
    }

    fn bytes(&self) -> usize {
        self.tiles.iter().filter_map(OnceLock::get).map(|rows| size_of_val(&rows[..])).sum()
    }
}

impl Encodings {
    /// As with prefixes, namespaces share nothing, and a request without one leaves nothing behind.
    pub(super) fn find(&self, image: &Image, scope: &Scope, tiles: usize) -> Result<Arc<Encoding>> {
        let Some(namespace) = scope else { return self.lock().add(tiles) };
        let digest = self.keys.each_ref().map(|key| key.hash_one((namespace, image.bytes())));
        self.lock().find(digest, tiles)
    }

    /// Lets the oldest rows go. Their images keep their tokens, which cached prefixes may still hold.
    pub(crate) fn trim(&self) {
        let mut bytes = 0;
        for (_, encoding) in self.lock().known.iter_mut().rev() {
            bytes += encoding.bytes();
            if bytes > MAX_ROW_BYTES && encoding.bytes() > 0 {
                *encoding = Encoding::empty(encoding.token, encoding.tiles.len());
            }
        }
    }

    pub(crate) fn clear(&self) {
        self.lock().known.clear();
    }

    fn lock(&self) -> MutexGuard<'_, Register> {
        self.register.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Register {
    fn find(&mut self, digest: Digest, tiles: usize) -> Result<Arc<Encoding>> {
        let known = self.known.iter().position(|(known, _)| *known == digest).and_then(|at| self.known.remove(at));
        let encoding = known.map_or_else(|| self.add(tiles), |(_, encoding)| Ok(encoding))?;
        self.known.push_back((digest, Arc::clone(&encoding)));
        self.known.drain(..self.known.len().saturating_sub(MAX_IMAGES));
        Ok(encoding)
    }

    fn add(&mut self, tiles: usize) -> Result<Arc<Encoding>> {
        ensure!(self.numbered < FIRST_TOKEN - 1, "the model has seen two billion images; load it again");
        self.numbered += 1;
        Ok(Encoding::empty(FIRST_TOKEN + self.numbered - 1, tiles))
    }
}
