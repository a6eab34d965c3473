//! What a model takes, and how much context fits in a device's free memory.

use std::path::Path;

use brisq_models::Recipe;
use tensor_ir::{DeviceKind, PAGE_TOKENS};

use super::embedder::Sizes;
use super::options::MAX_CONTEXT;
use super::{Blueprint, LoadOptions};
use crate::error::ensure;
use crate::{Backends, Device, Error, ErrorKind, Result};

/// Room for this much context counts for more than fast weights or spare memory.
const USEFUL_CONTEXT: usize = 4096;
/// A default context below this is no use.
const LEAST_CONTEXT: usize = 256;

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
        let backends = Backends::discover_after(&options.plugins, options.backend_dir.as_deref());
        let batch = backends.select(options.device.as_deref()).map_or(512, |device| device.batch_rows);
        let source = options.open(path)?;
        let recipe = Recipe::of(&source).map_err(Error::model)?;
        let embedder = options.pooling.or(recipe.pooling).map(|_| Sizes::new(&source, &recipe, options, batch));
        let embedder = embedder.transpose()?;
        let options = embedder.as_ref().map_or(options, |embedder| &embedder.options);
        let blueprint = Blueprint::new(&source, &options.adapters, options, batch)?;
        let context = options.context.unwrap_or(blueprint.description.trained_context);
        let sum = Self::sum(&[blueprint], context);
        Ok(Self { context: embedder.as_ref().map_or(context, |embedder| embedder.window), ..sum })
    }

    /// All three parts.
    pub fn total(&self) -> u64 {
        self.cache.saturating_add(self.weights).saturating_add(self.working)
    }

    fn sum(blueprints: &[Blueprint<'_>], context: usize) -> Self {
        let sum = |bytes: &dyn Fn(&Blueprint<'_>) -> u64| blueprints.iter().map(bytes).fold(0, u64::saturating_add);
        let cache = sum(&|blueprint| blueprint.cache_bytes(context));
        Self { context, weights: sum(&|model| model.weight_bytes), cache, working: sum(&|model| model.working_bytes) }
    }
}

/// How a model and its draft model go on a device.
pub(super) struct Fit {
    pub(super) context: usize,
    /// Whether the weights stay in their file, from which the system reads them as needed.
    pub(super) mapped: bool,
}

pub(super) fn fit(blueprints: &[Blueprint<'_>], device: &Device) -> Result<Fit> {
    let Blueprint { source, options, description, .. } = &blueprints[0];
    let wanted = options.context.unwrap_or(description.trained_context.min(MAX_CONTEXT));
    let free = if device.memory == 0 { u64::MAX } else { device.free_memory };
    let estimate = |context| MemoryEstimate::sum(blueprints, context);
    let modest = estimate(wanted.min(USEFUL_CONTEXT));
    let mapped = device.kind == DeviceKind::Cpu && modest.total() > free;
    let room = free.saturating_sub(modest.working + if mapped { 0 } else { modest.weights });

    let longest = |bytes: u64| highest_passing(wanted, |context| estimate(context).cache <= bytes);
    // Mapped weights compete with the cache for memory, and other programs want some too.
    let comfortable = longest(if mapped { room / 4 } else { room / 8 * 7 }).max(longest(room).min(USEFUL_CONTEXT));
    let context = options.context.unwrap_or(comfortable.max(LEAST_CONTEXT).min(wanted));
    let needed = estimate(context);
    if needed.cache > room {
        let message = format!(
            "{}: a context of {context} tokens takes {} of memory, besides {} of weights and {} to work in, but {device} \
             has {} free; {}",
            source.path().display(),
            size(needed.cache),
            size(needed.weights),
            size(needed.working),
            size(free),
            match longest(room) {
                0 => "use a smaller model or another device".into(),
                most => format!("use a context of at most {most}"),
            }
        );
        return Err(Error::new(ErrorKind::OutOfMemory, message));
    }
    ensure!(context <= MAX_CONTEXT, "the context can be at most {MAX_CONTEXT} tokens, not {context}");
    if mapped {
        let (weights, free) = (size(needed.weights), size(free));
        log::warn!("the weights take {weights} and {free} of memory is free, so they run from the file, more slowly");
    }
    if context < wanted {
        log::warn!("the context is {context} tokens, as the model's full {wanted} don't fit in free memory");
    }
    Ok(Fit { context, mapped })
}

/// `most` if it passes, or else the most whole pages' worth of tokens that do, or zero.
fn highest_passing(most: usize, passes: impl Fn(usize) -> bool) -> usize {
    if passes(most) {
        return most;
    }
    let (mut passing, mut failing) = (0, most.div_ceil(PAGE_TOKENS));
    while failing - passing > 1 {
        let middle = passing.midpoint(failing);
        *if passes(middle * PAGE_TOKENS) { &mut passing } else { &mut failing } = middle;
    }
    passing * PAGE_TOKENS
}

fn size(bytes: u64) -> String {
    let (unit, name) = if bytes < 1 << 30 { (1 << 20, "MiB") } else { (1 << 30, "GiB") };
    format!("{:.1} {name}", bytes as f64 / f64::from(unit))
}
