//! What a model takes, told without loading it.

use std::path::Path;

use brisq_models::EmbeddingConfig;
use brisq_runtime::{Devices, ImageEncoder, UnplacedModel};

use super::LoadOptions;
use super::embedder::EmbedderSizes;
use crate::Result;
use crate::vision::check_projector;

/// The batch that is assumed where there is no device.
const DEFAULT_BATCH: usize = 512;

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
        let batch = Devices::preview(&options.for_devices()).map_or(DEFAULT_BATCH, |devices| devices.batch_size());
        let source = options.open(path)?;
        let config = EmbeddingConfig::of(&source)?;
        let mut model_options = options.for_model(batch);
        let mut window = None;
        if options.pooling.or(config.pooling).is_some() {
            window = Some(EmbedderSizes::choose(&source, &config, &mut model_options)?.window);
        }
        let given_context = model_options.context;
        let model = UnplacedModel::new(&source, model_options)?;
        let context = given_context.unwrap_or(model.description().trained_context);
        Ok(Self {
            context: window.unwrap_or(context),
            weights: model.weight_bytes(),
            cache: model.cache_bytes(context),
            working: model.working_bytes(),
        })
    }

    /// All three parts.
    pub fn total(&self) -> u64 {
        self.cache.saturating_add(self.weights).saturating_add(self.working)
    }
}

/// What a projector takes once an image has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProjectorEstimate {
    /// GGUF's name for its kind, such as `idefics3`.
    pub kind: &'static str,
    /// The most tokens of one tile.
    pub tile_tokens: usize,
    /// The bytes of its weights.
    pub weights: u64,
    /// The bytes that encoding the largest tile takes besides.
    pub working: u64,
}

impl ProjectorEstimate {
    /// Sums up an mmproj file, or the projector that a model would be loaded with, without reading its weights. For
    /// a model that would take no images, the error says why.
    pub fn of(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        let source = options.open(path)?;
        let projector = if brisq_models::is_projector(&source) {
            check_projector(source, options.image_limits())?
        } else {
            options.projector.open(&source, options.image_limits())??
        };
        let devices = Devices::preview(&options.for_devices());
        let quantize = devices.is_ok_and(|devices| options.quantizes_projector(devices.first().kind));
        let (weights, working) = ImageEncoder::weight_and_working_bytes(&projector, quantize)?;
        Ok(Self { kind: projector.kind(), tile_tokens: projector.tile_rows(), weights, working })
    }
}
