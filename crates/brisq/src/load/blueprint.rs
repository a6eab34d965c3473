//! A checked model that is on no device yet: the sizes of its pools, and the memory that they take.

use brisq_formats::{MappedFiles, Source};
use brisq_models::{Description, ImageAttention, ModelGraph, Weight};
use tensor_ir::{Graph, MemoryPlan, PAGE_TOKENS, Value};

use super::{Adapter, LoadOptions};
use crate::network::Limits;
use crate::vision::Sight;
use crate::{Error, Result};

/// A row of logits can take a megabyte, so a run gives no more than this, unless more sequences need one each.
const OUTPUT_ROWS: usize = 64;
/// No device gains from larger runs.
pub(super) const MAX_BATCH: usize = 1 << 14;

pub(super) struct Blueprint<'a> {
    pub(super) source: &'a Source,
    pub(super) options: &'a LoadOptions,
    pub(super) description: Description,
    pub(super) weight_bytes: u64,
    /// What a run takes besides the weights and the cache.
    pub(super) working_bytes: u64,
    /// The graph with the smallest pools, by which its layers are placed.
    pub(super) outline: ModelGraph,
    batch: usize,
    /// The limits that don't depend on the context.
    base: brisq_models::Limits,
}

impl<'a> Blueprint<'a> {
    pub(super) fn new(
        source: &'a Source,
        adapters: &[Adapter],
        options: &'a LoadOptions,
        device_batch: usize,
    ) -> Result<Self> {
        let mut base = brisq_models::Limits::default();
        base.tokens = options.batch.unwrap_or(device_batch).min(options.context.unwrap_or(usize::MAX)).min(MAX_BATCH);
        base.mixed_lengths = true;
        base.probe = options.probe;
        base.states = options.pooling.is_some();
        base.outputs = if base.states { base.tokens } else { base.tokens.min(OUTPUT_ROWS.max(options.sequences)) };
        (base.key_type, base.value_type) = (options.key_type.dtype(), options.value_type.dtype());
        base.adapters = adapters.iter().map(|adapter| adapter.opened.clone()).collect();
        Self::measure(source, options, base.tokens, base)
    }

    /// Lets images in, if the model takes them.
    pub(super) fn with_sight(self, sight: &Sight) -> Result<Self> {
        let Ok(projector) = sight else { return Ok(self) };
        let mut base = self.base;
        base.images = true;
        // A tile whose tokens all see each other may start in a batch's last row.
        if projector.attention() == ImageAttention::Bidirectional {
            base.tokens += projector.tile_rows() - 1;
        }
        Self::measure(self.source, self.options, self.batch, base)
    }

    fn measure(source: &'a Source, options: &'a LoadOptions, batch: usize, base: brisq_models::Limits) -> Result<Self> {
        let outline = brisq_models::build(source, &base).map_err(Error::model)?;
        let (description, weight_bytes) = (outline.description.clone(), weight_bytes(&outline.weights));
        let probed = outline.graph.outputs().iter().filter(|&&output| output != outline.logits);
        let probed_bytes: usize = probed.map(|&output| outline.graph.ty(output).bytes()).sum();
        let working_bytes = working_bytes(&outline.graph, outline.logits) + probed_bytes as u64;
        Ok(Self { source, options, description, weight_bytes, working_bytes, outline, batch, base })
    }

    /// The files of the model and of its adapters.
    pub(super) fn files(&self) -> MappedFiles {
        let mut files = self.source.files.clone();
        for adapter in &self.base.adapters {
            files.extend(adapter.files());
        }
        files
    }

    pub(super) fn limits(&self, context: usize) -> Limits {
        Limits { context, sequences: self.options.sequences, batch: self.batch, outputs: self.base.outputs }
    }

    /// What one of the outline's KV pools or recurrent states takes when it is full.
    pub(super) fn state_bytes(&self, state: Value, context: usize) -> u64 {
        let group = self.outline.kv_groups.iter().find(|group| group.pools.contains(&state));
        let rows = group.map_or(self.places(), |group| self.pages(context, group.window));
        (self.outline.graph.ty(state).row_bytes() as u64).saturating_mul(rows as u64)
    }

    /// What these take together.
    pub(super) fn cache_bytes(&self, states: impl Iterator<Item = Value>, context: usize) -> u64 {
        states.map(|state| self.state_bytes(state, context)).fold(0, u64::saturating_add)
    }

    pub(super) fn build(&self, context: usize) -> Result<ModelGraph> {
        let mut limits = self.base.clone();
        limits.context = context;
        limits.pages = self.description.kv_groups.iter().map(|group| self.pages(context, group.window)).collect();
        limits.page_list = self.options.sequences.saturating_mul(context.div_ceil(PAGE_TOKENS));
        limits.state_rows = self.places();
        brisq_models::build(self.source, &limits).map_err(Error::model)
    }

    fn pages(&self, context: usize, window: Option<usize>) -> usize {
        // Each sequence ends in a page that is partly empty, and a window also starts in one.
        let full = context.div_ceil(PAGE_TOKENS) + self.options.sequences;
        let sliding = |window: usize| {
            (window.div_ceil(PAGE_TOKENS) + 2)
                .saturating_mul(self.places())
                .saturating_add(self.base.tokens.div_ceil(PAGE_TOKENS))
        };
        full.min(window.map_or(usize::MAX, sliding))
    }

    /// How many windows or recurrent states are held: the running sequences', and as many checkpoints and three more.
    fn places(&self) -> usize {
        self.options.sequences + if self.options.prefix_cache_bytes == 0 { 0 } else { self.options.sequences + 3 }
    }
}

pub(super) fn weight_bytes(weights: &[Weight]) -> u64 {
    weights.iter().map(|weight| weight.tensor.byte_len() as u64).sum()
}

pub(super) fn working_bytes(graph: &Graph, output: Value) -> u64 {
    MemoryPlan::new(graph, 64, Value::index).bytes() as u64 + graph.ty(output).bytes() as u64
}
