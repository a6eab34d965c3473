//! Changes to a model that are applied as it runs.

use std::ops::RangeInclusive;
use std::path::Path;

use super::identity::stamp;
use crate::Result;

/// A LoRA adapter or a control vector, for [`LoadOptions::adapters`](crate::LoadOptions::adapters). Whether it fits
/// the model is checked when that is loaded.
#[derive(Clone, Debug)]
pub struct Adapter {
    pub(super) opened: brisq_models::Adapter,
    /// What tells its effect from that of other adapters, for the prompt cache on disk.
    pub(super) identity: String,
}

impl Adapter {
    /// Opens a LoRA adapter's GGUF file or PEFT folder. A `scale` of one is the strength that it was trained with.
    pub fn lora(path: impl AsRef<Path>, scale: f32) -> Result<Self> {
        let identity = format!("{} {scale}", stamp(path.as_ref()));
        Ok(Self { opened: brisq_models::Adapter::lora(path, scale)?, identity })
    }

    /// Opens a control vector in llama.cpp's format, to add `scale` times to the outputs of `layers`.
    pub fn control_vector(path: impl AsRef<Path>, scale: f32, layers: RangeInclusive<usize>) -> Result<Self> {
        let identity = format!("{} {scale} {layers:?}", stamp(path.as_ref()));
        Ok(Self { opened: brisq_models::Adapter::control_vector(path, scale, layers)?, identity })
    }
}
