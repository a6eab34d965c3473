//! The layers that architectures are made of, as methods of [`Builder`].

mod adapted;
mod attention;
mod encoder;
mod feed_forward;
mod images;
mod linear;
mod positions;
mod recurrent;
mod rope;
mod rotation;
mod taps;
mod tensors;

use std::collections::{HashMap, HashSet};

use brisq_formats::{Source, layer_of};
use tensor_ir::op::{self, Function, NormKind};
use tensor_ir::{DType, Dim, Graph, Op, Symbol, Value};

pub(crate) use self::attention::{Cache, Qkv};
pub(crate) use self::recurrent::DeltaHeads;
pub(crate) use self::rope::{Rope, frequencies, yarn_magnitude};
pub(crate) use self::rotation::Rotation;
pub(crate) use self::tensors::same_shape;
use crate::adapter::{self, Applied, Fitted, Lora};
use crate::arch::{self, Architecture};
use crate::refusal::damaged;
use crate::settings::{MAX_COUNT, MAX_LAYERS, Settings};
use crate::{Description, Error, ImageInputs, KvGroup, Limits, ModelGraph, Recipe, Recurrent, Result, Tap, Weight};

/// A graph in the making. Inside [`layers`](Self::layers), tensor names are those after `blk.N.`.
///
/// The last layer's attention keeps only the rows that get logits. Whatever meets those rows from then on is narrowed
/// to them, so architectures need not care.
pub(crate) struct Builder<'a> {
    pub(crate) settings: Settings<'a>,
    pub(crate) limits: &'a Limits,
    pub(crate) description: Description,
    architecture: &'static Architecture,
    source: &'a Source,
    graph: Graph,
    weights: Vec<Weight>,
    weights_by_name: HashMap<String, Value>,
    /// The source's tensors that are accounted for.
    used: HashSet<String>,
    layer: Option<usize>,
    eps: f32,
    tokens: Symbol,
    outputs: Symbol,
    token_ids: Value,
    positions: Value,
    long_rope_after: Option<usize>,
    token_types: Option<Value>,
    output_rows: Value,
    narrowed: HashMap<Value, Value>,
    kv_groups: Vec<KvGroup>,
    recurrent: Option<Recurrent>,
    images: Option<ImageInputs>,
    rotation: Option<Rotation>,
    adapters: Fitted,
    taps: Vec<Tap>,
}

pub(crate) fn build(source: &Source, limits: &Limits) -> Result<ModelGraph> {
    let (builder, logits) = unfinished(source, limits)?;
    builder.finish(logits)
}

/// Each update of the adapters in `limits`, with the place that the graph has found for it.
pub(crate) fn applied_updates(source: &Source, limits: &Limits) -> Result<Vec<Applied>> {
    let (mut builder, logits) = unfinished(source, limits)?;
    let applied = std::mem::take(&mut builder.adapters.applied);
    builder.finish(logits).map(|_| applied)
}

/// The graph as its architecture leaves it, and its last value.
fn unfinished<'a>(source: &'a Source, limits: &'a Limits) -> Result<(Builder<'a>, Value)> {
    let architecture = arch::of(source)?;
    let mut builder = Builder::new(architecture, source, limits)?;
    let logits = (architecture.build)(&mut builder)?;
    Ok((builder, logits))
}

fn graph_error(error: tensor_ir::Error) -> Error {
    Error::new(format!("its graph can't be built: {error}; check the context and batch sizes"))
}

impl<'a> Builder<'a> {
    fn new(architecture: &'static Architecture, source: &'a Source, limits: &'a Limits) -> Result<Self> {
        const EXTRA_LAYERS: &str = "nextn_predict_layers";
        let settings = Settings { metadata: &source.metadata, architecture: architecture.name };
        settings.refuse_ollama_layout(source)?;
        settings.refuse_unimplemented(!architecture.is_encoder())?;
        let blocks = settings.bounded("block_count", settings.get("block_count")?, MAX_LAYERS)?;
        let layers = blocks.saturating_sub(settings.get(EXTRA_LAYERS)?.unwrap_or(0));
        if layers == 0 {
            return Err(settings.invalid(EXTRA_LAYERS, format!("below the {blocks} layers")));
        }
        let vocabulary = source.tensor("token_embd.weight")?.dims().get(1).copied().unwrap_or(0);
        if !(1..=MAX_COUNT).contains(&vocabulary) {
            return Err(damaged(format_args!("the tensor token_embd.weight has {vocabulary} rows")));
        }
        let description = Description {
            architecture: architecture.name,
            layers,
            width: settings.count("embedding_length")?,
            vocabulary,
            trained_context: settings.count("context_length")?,
            kv_groups: Vec::new(),
            recurrent_bytes: 0,
        };
        let is_extra = |name: &&str| layer_of(name).is_some_and(|layer| (layers..blocks).contains(&layer));

        let mut graph = Graph::new();
        let tokens = graph.symbol(limits.tokens).map_err(graph_error)?;
        let outputs = graph.symbol(limits.outputs).map_err(graph_error)?;
        let mut ids = |rows, cols| graph.input(DType::I32, rows, cols).map_err(graph_error);
        Ok(Self {
            token_ids: ids(tokens, 1)?,
            positions: ids(tokens, positions::columns(source, settings, limits)?)?,
            long_rope_after: None,
            token_types: None,
            output_rows: ids(outputs, 1)?,
            eps: settings.eps(architecture.has_layer_norms())?,
            used: source.tensors().map(|(name, _)| name).filter(is_extra).map(str::to_owned).collect(),
            rotation: Rotation::read(source)?,
            adapters: adapter::fit(&limits.adapters, architecture, settings, &description)?,
            settings,
            limits,
            description,
            architecture,
            source,
            graph,
            tokens,
            outputs,
            weights: Vec::new(),
            weights_by_name: HashMap::new(),
            layer: None,
            narrowed: HashMap::new(),
            kv_groups: Vec::new(),
            recurrent: None,
            images: None,
            taps: Vec::new(),
        })
    }

    fn finish(mut self, logits: Value) -> Result<ModelGraph> {
        self.refuse_unused_tensors()?;
        self.rotation.as_ref().map_or(Ok(()), Rotation::refuse_unused)?;
        self.adapters.loras.iter().try_for_each(Lora::refuse_unused)?;
        self.graph.output(logits).map_err(graph_error)?;
        Ok(ModelGraph {
            description: self.description,
            graph: self.graph,
            weights: self.weights,
            tokens: self.tokens,
            outputs: self.outputs,
            token_ids: self.token_ids,
            positions: self.positions,
            long_rope_after: self.long_rope_after,
            token_types: self.token_types,
            output_rows: self.output_rows,
            logits,
            kv_groups: self.kv_groups,
            recurrent: self.recurrent,
            images: self.images,
            taps: self.taps,
        })
    }

    /// Passes `x` through each layer, which `block` builds from its number and its input.
    pub(crate) fn layers(
        &mut self,
        mut x: Value,
        mut block: impl FnMut(&mut Self, usize, Value) -> Result<Value>,
    ) -> Result<Value> {
        x = self.with_images(x)?;
        for layer in 0..self.description.layers {
            self.layer = Some(layer);
            x = block(self, layer, x)?;
            x = self.steer(x, layer)?;
            self.tap_layer_output(x)?;
        }
        self.layer = None;
        Ok(x)
    }

    /// The final norm and the output matrix, with the model's soft cap if it has one. An embedder stops at the norm.
    pub(crate) fn logits(&mut self, x: Value) -> Result<Value> {
        let x = self.output_rows(x)?;
        let x = self.rms_norm(x, "output_norm")?;
        if self.limits.states || Recipe::of(self.source)?.pooling.is_some() {
            return self.states(x);
        }
        let logits = self.unembed(x)?;
        let Some(cap) = self.settings.optional_number("final_logit_softcapping")? else { return Ok(logits) };
        let logits = self.scale(logits, cap.recip())?;
        let logits = self.activate(logits, Function::Tanh)?;
        self.scale(logits, cap)
    }

    /// The rows of `x` that get logits.
    pub(crate) fn output_rows(&mut self, x: Value) -> Result<Value> {
        if self.graph.ty(x).rows != self.tokens.into() {
            return Ok(x);
        }
        if let Some(&narrowed) = self.narrowed.get(&x) {
            return Ok(narrowed);
        }
        let narrowed = self.op(Op::Gather, &[x, self.output_rows])?;
        self.narrowed.insert(x, narrowed);
        Ok(narrowed)
    }

    /// Called once a layer's tokens have seen each other. After the last layer's turn, most rows are of no more use.
    fn mixed(&mut self, x: Value) -> Result<Value> {
        if self.layer == Some(self.description.layers - 1) { self.rows_of_use(x) } else { Ok(x) }
    }

    /// The rows that get logits, where only a probe has a use for the others.
    pub(crate) fn rows_of_use(&mut self, x: Value) -> Result<Value> {
        if self.limits.probe.is_some() { Ok(x) } else { self.output_rows(x) }
    }

    fn has_output_rows(&self, x: Value) -> bool {
        self.graph.ty(x).rows == Dim::Symbol(self.outputs)
    }

    fn cols(&self, x: Value) -> usize {
        self.graph.ty(x).cols
    }

    fn op(&mut self, op: impl Into<Op>, operands: &[Value]) -> Result<Value> {
        self.graph.add(op, operands).map_err(graph_error)
    }

    /// An op on two values, narrowed to the output rows if either is.
    fn combine(&mut self, op: impl Into<Op>, a: Value, b: Value) -> Result<Value> {
        let narrow = self.has_output_rows(a) || self.has_output_rows(b);
        let operands = if narrow { [self.output_rows(a)?, self.output_rows(b)?] } else { [a, b] };
        self.op(op, &operands)
    }

    pub(crate) fn add(&mut self, a: Value, b: Value) -> Result<Value> {
        self.combine(Op::Add, a, b)
    }

    pub(crate) fn mul(&mut self, a: Value, b: Value) -> Result<Value> {
        self.combine(Op::Mul, a, b)
    }

    pub(crate) fn gated(&mut self, function: Function, gate: Value, up: Value) -> Result<Value> {
        self.combine(op::Gated::new(function), gate, up)
    }

    pub(crate) fn scale(&mut self, x: Value, factor: f32) -> Result<Value> {
        if factor == 1.0 { Ok(x) } else { self.op(op::Scale::new(factor), &[x]) }
    }

    pub(crate) fn activate(&mut self, x: Value, function: Function) -> Result<Value> {
        self.op(op::Activate::new(function), &[x])
    }

    /// Columns `offset..offset + width` of every run of `period`.
    pub(crate) fn slice(&mut self, x: Value, period: usize, offset: usize, width: usize) -> Result<Value> {
        self.op(op::Slice::new(period, offset, width), &[x])
    }

    /// Cuts each run of as many columns as `widths` add up to into parts of those widths.
    pub(crate) fn split<const N: usize>(&mut self, x: Value, widths: [usize; N]) -> Result<[Value; N]> {
        let mut parts = [x; N];
        for (index, part) in parts.iter_mut().enumerate() {
            *part = self.slice(x, widths.iter().sum(), widths[..index].iter().sum(), widths[index])?;
        }
        Ok(parts)
    }

    /// Normalises each row, and scales it by `NAME.weight`.
    pub(crate) fn rms_norm(&mut self, x: Value, name: &str) -> Result<Value> {
        self.rms_norm_runs(x, self.cols(x), Some(&format!("{name}.weight")))
    }

    /// Normalises each run of `width` values, and scales it by the tensor of this whole name, if any.
    pub(crate) fn rms_norm_runs(&mut self, x: Value, width: usize, tensor: Option<&str>) -> Result<Value> {
        let scale = tensor.map(|name| self.vector(name, width)).transpose()?;
        self.op(op::Norm::new(NormKind::Rms, width, self.eps), &[&[x], scale.as_slice()].concat())
    }
}
