//! How weights get from their files into memory, and whether they are locked there.

use brisq_formats::Tensor;
use tensor_ir::Bytes;

use crate::LoadOptions;

#[derive(Clone, Copy)]
pub(crate) struct Residency {
    /// Whether a backend may keep a view of a mapped file.
    pub(crate) mmap: bool,
    pub(crate) mlock: bool,
}

impl Residency {
    pub(super) fn new(options: &LoadOptions) -> Self {
        Self { mmap: options.mmap, mlock: options.mlock }
    }

    /// Whether all weights are to be in memory once the model is loaded, those of its projector too.
    pub(crate) fn is_eager(self) -> bool {
        self.mlock || !self.mmap
    }

    /// A weight's bytes, for a backend to keep or to repack.
    pub(super) fn bytes(self, tensor: &Tensor) -> brisq_formats::Result<Bytes> {
        if self.mmap { tensor.data() } else { tensor.read() }
    }
}
