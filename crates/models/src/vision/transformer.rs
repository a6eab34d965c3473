//! The vision transformer that all projectors have, and the ways from its patches to a language model's rows.

use std::iter::repeat_n;

use brisq_formats::Tensor;
use tensor_ir::op::{self, Function};
use tensor_ir::{DType, Op, PAGE_TOKENS, Value};

use super::config::VisionConfig;
use super::encoder::VisionBuilder;
use crate::builder::Rope;
use crate::refusal::unsupported;
use crate::settings::Heads;
use crate::{Result, values};

pub(super) const PATCH_KERNEL: &str = "v.patch_embd.weight";
const POSITIONS: &str = "v.position_embd.weight";
/// CLIP's activation is `x·sigmoid(1.702·x)`.
const QUICK_GELU: f32 = 1.702;

/// The KV pools and the inputs that every layer's attention uses. Each layer writes over the pools of the one before.
struct AttentionInputs {
    keys: Value,
    values: Value,
    slots: Value,
    pages: Value,
    spans: Value,
    rope: Option<Rope>,
}

impl VisionBuilder<'_> {
    pub(super) fn patch_kernel(&mut self, name: &str) -> Result<Tensor> {
        let VisionConfig { patch_side, width, .. } = *self.config();
        self.tensor(name, &[patch_side, patch_side, 3, width]).cloned()
    }

    /// The convolution's stride is the size of its kernel, so it is a matmul.
    pub(super) fn embed_patches(&mut self, kernel: Tensor) -> Result<Value> {
        let kernel = self.weight(PATCH_KERNEL.into(), kernel, self.cols(self.state.pixels))?;
        let x = self.op(Op::MatMul, &[self.state.pixels, kernel])?;
        self.add_bias(x, "v.patch_embd")
    }

    /// Adds the learned positions of a square tile as a weight. A class token's embedding is the same in every image,
    /// so it is folded into the first position.
    pub(super) fn position_table(&mut self) -> Result<Value> {
        let VisionConfig { width, image_side, patch_side, .. } = *self.config();
        let positions = self.state.class_tokens + (image_side / patch_side).pow(2);
        let mut table = self.tensor(POSITIONS, &[width, positions])?.clone();
        if self.state.class_tokens > 0 {
            if self.has("v.patch_embd.bias") {
                return Err(unsupported("a projector with both a class token and a bias on its patches"));
            }
            table = values::sum(&table, self.tensor("v.class_embd", &[width])?)?;
        }
        self.weight(POSITIONS.into(), table, width)
    }

    /// Gives the input of CLIP's and SigLIP's first layer: the patches' embeddings plus their positions.
    pub(super) fn embed_square(&mut self) -> Result<Value> {
        let kernel = self.patch_kernel(PATCH_KERNEL)?;
        let x = self.embed_patches(kernel)?;
        let table = self.position_table()?;
        let indices = self.token_indices()?;
        let positions = self.gather(table, indices)?;
        self.add(x, positions)
    }

    /// Passes `x` through the first `layers`, and through the norms before and after them that the file has.
    pub(super) fn transformer(&mut self, x: Value, layers: usize, rope: Option<Rope>) -> Result<Value> {
        let inputs = self.attention_inputs(rope)?;
        let mut x = self.optional_layer_norm(x, "v.pre_ln")?;
        for layer in 0..layers {
            self.layer = Some(layer);
            let h = self.layer_norm(x, "ln1")?;
            let h = self.self_attention(h, &inputs)?;
            x = self.add(x, h)?;

            let h = self.layer_norm(x, "ln2")?;
            let h = self.layer_mlp(h)?;
            x = self.add(x, h)?;
        }
        self.layer = None;
        for layer in layers..self.config().layers {
            self.ignore_layer(layer);
        }
        self.optional_layer_norm(x, "v.post_ln")
    }

    /// Gives one row for each square of `merge` patches a side, which holds those patches' rows side by side.
    pub(super) fn merge_patches(&mut self, x: Value) -> Result<Value> {
        let merge = self.config().merge;
        let first_patch = self.state.class_tokens;
        let ids = self.id_input(self.state.outputs, merge * merge, move |patches| {
            let squares = patches.map(|side| side / merge);
            squares.places().flat_map(move |(column, row)| {
                let corner = first_patch + (row * patches.width + column) * merge;
                (0..merge * merge).map(move |index| corner + index / merge * patches.width + index % merge)
            })
        })?;
        self.gather(x, ids)
    }

    /// Each row of `x` holds several vectors of the encoder's width side by side. This adds them up.
    pub(super) fn sum_vectors(&mut self, x: Value) -> Result<Value> {
        let cols = self.cols(x);
        let width = self.config().width;
        let mut sum = self.slice(x, cols, 0, width)?;
        for offset in (width..cols).step_by(width) {
            let vector = self.slice(x, cols, offset, width)?;
            sum = self.add(sum, vector)?;
        }
        Ok(sum)
    }

    /// Applies the two-layer MLP that LLaVA and Qwen end with.
    pub(super) fn mlp_projector(&mut self, x: Value) -> Result<Value> {
        let h = self.linear_as_stored(x, "mm.0")?;
        let h = self.activate(h, Function::Gelu)?;
        self.linear_as_stored(h, "mm.2")
    }

    /// Whether llama.cpp's old conversion script for LLaVA wrote the file.
    pub(super) fn is_from_llava_script(&self) -> Result<bool> {
        Ok(self.source.metadata.get("clip.has_llava_projector")? == Some(true))
    }

    fn optional_layer_norm(&mut self, x: Value, name: &str) -> Result<Value> {
        if self.has(&format!("{name}.weight")) { self.layer_norm(x, name) } else { Ok(x) }
    }

    /// Adds an input that counts the tokens, from zero.
    fn token_indices(&mut self) -> Result<Value> {
        let class_tokens = self.state.class_tokens;
        self.id_input(self.state.tokens, 1, move |patches| 0..class_tokens + patches.area())
    }

    fn attention_inputs(&mut self, rope: Option<Rope>) -> Result<AttentionInputs> {
        let page_count = self.state.tokens.bound().div_ceil(PAGE_TOKENS);
        let page_len = self.config().width * PAGE_TOKENS;
        let keys = self.state_tensor(DType::F16, page_count, page_len)?;
        let values = self.state_tensor(DType::F16, page_count, page_len)?;
        // Every token attends to all of them.
        let class_tokens = self.state.class_tokens;
        let spans = self.id_input(self.state.tokens, 3, move |patches| {
            let tokens = class_tokens + patches.area();
            repeat_n([0, 0, tokens], tokens).flatten()
        })?;
        let pages = self.id_input(page_count, 1, move |_| 0..page_count)?;
        let slots = self.token_indices()?;
        Ok(AttentionInputs { keys, values, slots, pages, spans, rope })
    }

    fn self_attention(&mut self, x: Value, inputs: &AttentionInputs) -> Result<Value> {
        let VisionConfig { width, heads, .. } = *self.config();
        let head_dim = width / heads;
        let scale = (head_dim as f32).sqrt().recip();
        let mut qkv =
            self.qkv(x, Heads { queries: heads, kv: heads, key_dim: head_dim, value_dim: head_dim, scale })?;
        let AttentionInputs { keys, values, slots, pages, spans, rope } = *inputs;
        if let Some(rope) = rope {
            qkv = self.rope_qk(qkv, rope)?;
        }
        self.op(op::StoreKv::new(heads), &[keys, values, qkv.k, qkv.v, slots])?;
        let attended = self.op(op::Attention::new(heads, heads, scale, 0.0), &[qkv.q, keys, values, pages, spans])?;
        self.linear(attended, "attn_out", width)
    }

    fn layer_mlp(&mut self, x: Value) -> Result<Value> {
        let (up, down) = if self.has_swapped_mlp_names()? { ("ffn_down", "ffn_up") } else { ("ffn_up", "ffn_down") };
        let h = self.linear_as_stored(x, up)?;
        let h = self.mlp_activation(h)?;
        self.linear(h, down, self.config().width)
    }

    /// llama.cpp's converters had `ffn_up` and `ffn_down` the wrong way round until 2025.
    fn has_swapped_mlp_names(&self) -> Result<bool> {
        let takes_width = |name| self.require(name).map(|matrix| matrix.row_len() == self.config().width);
        if self.is_from_llava_script()? && takes_width("ffn_down.weight")? {
            return Ok(true);
        }
        Ok(!takes_width("ffn_up.weight")?)
    }

    fn mlp_activation(&mut self, x: Value) -> Result<Value> {
        for (key, function) in [("clip.use_gelu", Function::GeluTanh), ("clip.use_silu", Function::Silu)] {
            if self.source.metadata.get(key)? == Some(true) {
                return self.activate(x, function);
            }
        }
        let h = self.scale(x, QUICK_GELU)?;
        let h = self.activate(h, Function::Silu)?;
        self.scale(h, QUICK_GELU.recip())
    }
}
