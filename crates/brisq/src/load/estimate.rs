//! What a model takes, told without loading it.

use std::path::Path;

use brisq_models::EmbeddingConfig;
use brisq_runtime::{Devices, HostEstimate, ImageEncoder, UnplacedModel};

use super::draft::Sources;
use super::embedder::EmbedderSizes;
use super::{LoadOptions, ModelFile, overrides};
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
    /// The part of the weights that is experts, of which a token needs only a few.
    pub experts: u64,
    /// The part of the weights that [`LoadOptions::memory_limit`] leaves in their file. It is zero without a limit.
    pub on_disk: u64,
    /// What a memory limit counts besides the [total](Self::total): the program, the tokenizer, buffers for reading,
    /// the prefix cache's checkpoints, the prompt cache's writes, and the options' projector.
    pub overhead: u64,
    /// The lowest memory limit at which the model loads with this context. Nearly all weights are then read for
    /// each token.
    pub least_limit: u64,
}

impl MemoryEstimate {
    /// Checks a model and sums it up, without reading its weights. The default context is the model's full one,
    /// or the one that a memory limit would give it. A draft model is counted too. What concerns a limit assumes that
    /// the CPU runs every layer.
    pub fn of(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        Self::of_file(&ModelFile::path(path), options)
    }

    /// As [`MemoryEstimate::of`], for a model that may be a part of an open file.
    pub fn of_file(file: &ModelFile, options: &LoadOptions) -> Result<Self> {
        options.check()?;
        let device_options = options.for_devices();
        let source = overrides::open(file, options)?;
        let config = EmbeddingConfig::of(&source)?;
        let is_embedder = options.pooling.or(config.pooling).is_some();
        let batch = match Devices::preview(&device_options) {
            Ok(devices) if is_embedder => devices.batch_size(),
            Ok(devices) => devices.batch_size_for(&source),
            Err(_) => DEFAULT_BATCH,
        };
        let mut model_options = options.for_model(batch);
        if is_embedder {
            let window = EmbedderSizes::choose(&source, &config, &mut model_options)?.window;
            let estimate = UnplacedModel::new(&source, model_options)?.estimate_on_cpu(None, &device_options);
            return Ok(Self { context: window.min(estimate.context), ..Self::new(estimate) });
        }
        let sources = Sources::open(&source, options)?;
        // What is wrong with a projector is for `ProjectorEstimate` to tell.
        let projector = options.projector.open(&source, options.image_limits()).ok().and_then(Result::ok);
        let (main, draft) = sources.measure(options, model_options, projector.as_deref())?;
        Ok(Self::new(main.estimate_on_cpu(draft.as_ref(), &device_options)))
    }

    fn new(estimate: HostEstimate) -> Self {
        let HostEstimate { context, weights, cache, working, experts, overhead, on_disk, least_limit } = estimate;
        Self { context, weights, cache, working, experts, on_disk, overhead, least_limit }
    }

    /// The weights that are in memory, the cache and the working memory.
    pub fn total(&self) -> u64 {
        self.cache.saturating_add(self.weights - self.on_disk).saturating_add(self.working)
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
