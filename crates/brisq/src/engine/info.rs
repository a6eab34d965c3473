//! The facts about a loaded model that other threads need to prepare requests.

#[cfg(feature = "grammar")]
use super::constraint::LazyVocabulary;
use crate::Tokenizer;
use crate::sampling::Settings;
use crate::vision::{ImageCache, MaybeProjector};

/// What a request is checked against and built from. Only its cache of images changes after loading.
pub(crate) struct ModelInfo {
    pub(crate) tokenizer: Tokenizer,
    pub(crate) projector: MaybeProjector,
    pub(crate) sampling: Settings,
    pub(crate) context: usize,
    pub(crate) vocab_size: usize,
    /// Whether prefixes can be reused only where a checkpoint was taken.
    pub(crate) needs_checkpoints: bool,
    pub(crate) images: ImageCache,
    #[cfg(feature = "grammar")]
    pub(crate) vocabulary: LazyVocabulary,
}
