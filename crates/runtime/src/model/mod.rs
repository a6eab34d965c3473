//! A language model on its way to the devices: its sizes, the memory that they take, and its placement.

mod budget;
mod host;
mod place;

use brisq_formats::{MappedFiles, Source};
use brisq_models::{Adapter, Description, GraphOptions, ModelGraph, Probe, Projector, Weight};
use tensor_ir::{DType, Op, PAGE_TOKENS, Usage, Value};

pub use self::budget::{Fit, Placement, fit};
pub use self::host::HostEstimate;
use crate::placement::working_bytes;
use crate::{Capacity, Error, ImageEncoder, Result};

/// A row of logits can take a megabyte, so a run gives no more than this, unless more sequences need one each.
const OUTPUT_ROWS: usize = 64;
/// The most tokens in a run. No device gains from more.
pub const MAX_BATCH: usize = 1 << 14;

/// What decides a model's graph and the size of its KV cache.
#[derive(Clone, Debug)]
pub struct ModelOptions {
    /// The tokens of all sequences together. The default is as many as fit, up to the model's trained context.
    pub context: Option<usize>,
    /// The most sequences that run at once.
    pub sequences: usize,
    /// The most tokens in a run.
    pub batch: usize,
    /// How attention's keys are stored.
    pub key_type: DType,
    /// How attention's values are stored.
    pub value_type: DType,
    /// The most memory that finished sequences keep for their prefixes.
    pub prefix_cache_bytes: u64,
    /// Whether the graph ends at the last hidden states, and not at logits.
    pub hidden_states: bool,
    /// Whether sequences take guesses, for which a recurrent state is copied.
    pub speculates: bool,
    /// Whether the graph has the model's prediction layer too.
    pub prediction: bool,
    /// The inner values that [`Network::observe`](crate::Network::observe) shows.
    pub probe: Option<Probe>,
    /// LoRA adapters and control vectors.
    pub adapters: Vec<Adapter>,
}

/// A model that has been checked and measured, and is on no device yet.
pub struct UnplacedModel<'a> {
    source: &'a Source,
    options: ModelOptions,
    /// The graph with the smallest KV pools, by which its layers are placed.
    outline: ModelGraph,
    /// The graph's options that don't depend on the context.
    graph_options: GraphOptions,
    working_bytes: u64,
    /// What its projector will take once an image arrives.
    projector_bytes: u64,
    /// What its caller will keep on the heap for it.
    reserved_bytes: u64,
}

impl<'a> UnplacedModel<'a> {
    /// Checks a model without reading its weights.
    pub fn new(source: &'a Source, mut options: ModelOptions) -> Result<Self> {
        options.batch = options.batch.min(options.context.unwrap_or(usize::MAX)).min(MAX_BATCH);
        let mut graph_options = GraphOptions::default();
        graph_options.tokens = options.batch;
        graph_options.outputs = options.batch;
        if !options.hidden_states {
            graph_options.outputs = options.batch.min(OUTPUT_ROWS.max(options.sequences));
        }
        graph_options.mixed_lengths = true;
        graph_options.probe = options.probe;
        graph_options.prediction = options.prediction;
        graph_options.skip_logits = options.hidden_states;
        graph_options.key_type = options.key_type;
        graph_options.value_type = options.value_type;
        graph_options.adapters = options.adapters.clone();
        Self::measure(source, options, graph_options)
    }

    /// Lets the rows of a projector's images take the place of tokens.
    pub fn with_images(self, projector: &Projector) -> Result<Self> {
        let mut graph_options = self.graph_options;
        graph_options.images = true;
        // A tile whose tokens all see each other may start in a batch's last row.
        if projector.attention().sees_ahead(true) {
            graph_options.tokens += projector.tile_rows() - 1;
        }
        // If the projector can't be built, the first image reports that.
        let (weights, working) = ImageEncoder::weight_and_working_bytes(projector, false).unwrap_or_default();
        let model = Self::measure(self.source, self.options, graph_options)?;
        Ok(Self { projector_bytes: weights + working, reserved_bytes: self.reserved_bytes, ..model })
    }

    /// Sets aside memory of the host's for buffers that the caller keeps, so that a memory limit covers them.
    pub fn reserve(&mut self, bytes: u64) {
        self.reserved_bytes = self.reserved_bytes.saturating_add(bytes);
    }

    fn measure(source: &'a Source, options: ModelOptions, graph_options: GraphOptions) -> Result<Self> {
        let outline = brisq_models::build(source, &graph_options)?;
        let probed = outline.graph.outputs().iter().filter(|&&output| output != outline.main_output);
        let probed_bytes: usize = probed.map(|&output| outline.graph.ty(output).bytes()).sum();
        let working_bytes = working_bytes(&outline.graph, outline.main_output) + probed_bytes as u64;
        Ok(Self { source, options, outline, graph_options, working_bytes, projector_bytes: 0, reserved_bytes: 0 })
    }

    /// The model's file or folder.
    pub fn source(&self) -> &'a Source {
        self.source
    }

    /// The model's sizes.
    pub fn description(&self) -> &Description {
        &self.outline.description
    }

    /// The bytes of its weights.
    pub fn weight_bytes(&self) -> u64 {
        weight_bytes(&self.outline.weights)
    }

    /// The bytes of the matrices that its prediction layer multiplies by, the output matrix among them.
    pub fn prediction_bytes(&self) -> u64 {
        let Some(prediction) = &self.outline.prediction else { return 0 };
        let graph = &self.outline.graph;
        let nodes = graph.nodes().filter(|&(value, _)| value > prediction.token_id).map(|(_, node)| node);
        let products = nodes.filter(|node| matches!(node.op, Op::MatMul | Op::ExpertMatMul(_)));
        products.map(|node| graph.ty(node.operands[1]).bytes() as u64).sum()
    }

    /// What a run takes besides the weights and the KV cache.
    pub fn working_bytes(&self) -> u64 {
        self.working_bytes
    }

    /// What the KV cache and the recurrent states take when a context of this length is full.
    pub fn cache_bytes(&self, context: usize) -> u64 {
        let states = self.outline.graph.tensors().filter(|(_, spec)| spec.usage() == Usage::State);
        states.map(|(state, _)| self.state_bytes(state, context)).fold(0, u64::saturating_add)
    }

    /// The graph for a context of this length.
    pub fn build(&self, context: usize) -> Result<ModelGraph> {
        let mut graph_options = self.graph_options.clone();
        graph_options.context = context;
        graph_options.pages =
            self.description().kv_groups.iter().map(|group| self.pages(context, group.window)).collect();
        graph_options.page_list = self.options.sequences.saturating_mul(context.div_ceil(PAGE_TOKENS));
        graph_options.state_rows = self.options.sequences;
        brisq_models::build(self.source, &graph_options).map_err(Error::from)
    }

    /// The files of the model and of its adapters.
    fn files(&self) -> MappedFiles {
        let mut files = self.source.files.clone();
        for adapter in &self.options.adapters {
            files.extend(adapter.files());
        }
        files
    }

    fn capacity(&self, context: usize) -> Capacity {
        Capacity {
            context,
            sequences: self.options.sequences,
            batch: self.options.batch,
            outputs: self.graph_options.outputs,
        }
    }

    /// What one of the outline's KV pools or recurrent states takes when it is full.
    fn state_bytes(&self, state: Value, context: usize) -> u64 {
        let rows = match self.outline.kv_groups.iter().find(|group| group.pools.contains(&state)) {
            Some(group) => self.pages(context, group.window),
            None => self.options.sequences,
        };
        (self.outline.graph.ty(state).row_bytes() as u64).saturating_mul(rows as u64)
    }

    /// The pages in the pools of layers with this sliding window.
    fn pages(&self, context: usize, window: Option<usize>) -> usize {
        // Each sequence ends in a page that is partly empty, and a window also starts in one.
        let for_context = context.div_ceil(PAGE_TOKENS) + self.options.sequences;
        let Some(window) = window else { return for_context };
        let for_windows = (window.div_ceil(PAGE_TOKENS) + 2).saturating_mul(self.options.sequences);
        let for_batch = self.graph_options.tokens.div_ceil(PAGE_TOKENS);
        for_context.min(for_windows.saturating_add(for_batch))
    }
}

pub(crate) fn weight_bytes(weights: &[Weight]) -> u64 {
    weights.iter().map(|weight| weight.tensor.byte_len() as u64).sum()
}
