//! What a model takes, told without loading it.

use std::path::Path;

use brisq_models::Recipe;
use tensor_ir::Usage;

use super::embedder::Sizes;
use super::{Blueprint, LoadOptions};
use crate::placement::Devices;
use crate::{Error, Result};

/// The bytes that a model takes once its context is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryEstimate {
    /// The tokens that it is for.
    pub context: usize,
    /// The weights.
    pub weights: u64,
    /// The KV cache and the recurrent states. On the CPU they take memory only as they fill.
    pub cache: u64,
    /// The values within a run, and the logits.
    pub working: u64,
}

impl MemoryEstimate {
    /// Checks a model and sums it up, without reading its weights. The default context is the model's full one.
    /// A draft model isn't counted.
    pub fn of(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        options.check()?;
        let batch = Devices::first(options).map_or(512, |device| device.batch_rows);
        let source = options.open(path)?;
        let recipe = Recipe::of(&source).map_err(Error::model)?;
        let embedder = options.pooling.or(recipe.pooling).map(|_| Sizes::new(&source, &recipe, options, batch));
        let embedder = embedder.transpose()?;
        let options = embedder.as_ref().map_or(options, |embedder| &embedder.options);
        let blueprint = Blueprint::new(&source, &options.adapters, options, batch)?;
        let context = options.context.unwrap_or(blueprint.description.trained_context);
        let states = blueprint.outline.graph.tensors().filter(|(_, spec)| spec.usage() == Usage::State);
        Ok(Self {
            context: embedder.as_ref().map_or(context, |embedder| embedder.window),
            weights: blueprint.weight_bytes,
            cache: blueprint.cache_bytes(states.map(|(state, _)| state), context),
            working: blueprint.working_bytes,
        })
    }

    /// All three parts.
    pub fn total(&self) -> u64 {
        self.cache.saturating_add(self.weights).saturating_add(self.working)
    }
}
