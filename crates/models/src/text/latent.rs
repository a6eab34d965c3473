//! Multi-head latent attention (DeepSeek-AI, 2024), with only the compressed form in the cache.
//!
//! A token has one latent vector, from which each head's key and value would be projected, and one small key for the
//! rope. The projection of keys is applied to the queries instead, and that of values to attention's result. So the
//! cache holds the rope's key as its key, and the latent vector as its value.

use tensor_ir::Value;
use tensor_ir::op::{self, Pairing};

use super::{TextBuilder, yarn_magnitude};
use crate::Result;
use crate::builder::{MatrixShape, Qkv, Rope, Routing};
use crate::settings::{Heads, MAX_HEAD, Settings};

/// The sizes of a latent attention layer.
#[derive(Clone, Copy)]
pub(crate) struct LatentHeads {
    pub(crate) count: usize,
    pub(crate) latent_dim: usize,
    /// The part of a query that meets the projected key.
    pub(crate) plain_dim: usize,
    /// The part that follows it, and meets the rope's key.
    pub(crate) rope_dim: usize,
    pub(crate) value_dim: usize,
}

impl LatentHeads {
    /// Reads them with the lengths whose keys end in `suffix`.
    pub(crate) fn read(settings: Settings, suffix: &str) -> Result<Self> {
        let bounded = |name: &str| settings.bounded(name, settings.in_layer(0, name)?, MAX_HEAD);
        let key_dim = bounded(&format!("attention.key_length{suffix}"))?;
        let rope_dim = bounded("rope.dimension_count")?;
        if rope_dim >= key_dim {
            return Err(settings.invalid("rope.dimension_count", format!("below a query's {key_dim} values")));
        }
        Ok(Self {
            count: bounded("attention.head_count")?,
            latent_dim: bounded("attention.kv_lora_rank")?,
            plain_dim: key_dim - rope_dim,
            rope_dim,
            value_dim: bounded(&format!("attention.value_length{suffix}"))?,
        })
    }
}

/// What all of a model's latent attention layers share.
#[derive(Clone, Copy)]
pub(crate) struct Latent {
    heads: LatentHeads,
    rope: Rope,
    scale: f32,
    /// Each head has matrices of its own, like an expert that every token chooses.
    all_heads: Routing,
}

impl TextBuilder<'_> {
    /// `x` is any value with a row for each token, and with no fewer columns than there are heads.
    pub(crate) fn latent(&mut self, x: Value) -> Result<Latent> {
        let heads = LatentHeads::read(self.settings, "_mla")?;
        if heads.count > self.cols(x) {
            return Err(self.settings.invalid("attention.head_count", format!("at most {}", self.cols(x))));
        }
        // Among equal scores the lower ids come first.
        let scores = self.slice(x, self.cols(x), 0, heads.count)?;
        let scores = self.op(op::Clamp::new(0.0, 0.0), &[scores])?;
        let ids = self.op(op::TopK::new(heads.count), &[scores])?;

        // DeepSeek moves YaRN's magnitude from the rope to the whole score. Its files have a tenth of the weight.
        let is_yarn = self.settings.get("rope.scaling.type")? == Some("yarn");
        let weight = self.settings.optional_number("rope.scaling.yarn_log_multiplier")?.filter(|_| is_yarn);
        let factor = self.settings.optional_number("rope.scaling.factor")?.unwrap_or(1.0);
        let magnitude = weight.map_or(1.0, |weight| yarn_magnitude(factor.into(), 10.0 * f64::from(weight)));
        let rope = self.rope_with_magnitude(heads.rope_dim, Pairing::Adjacent, weight.map(|_| 1.0))?;
        let scale = magnitude * magnitude / ((heads.plain_dim + heads.rope_dim) as f64).sqrt();
        Ok(Latent { heads, rope, scale: scale as f32, all_heads: Routing { ids, experts: heads.count } })
    }

    /// Goes from a layer's normalised input to `attn_output`. `query_factors` has one for each token.
    pub(crate) fn latent_attention(&mut self, x: Value, latent: Latent, query_factors: Option<Value>) -> Result<Value> {
        let LatentHeads { count, latent_dim, plain_dim, rope_dim, value_dim } = latent.heads;
        self.split_latent_loras(latent.heads)?;
        let compressed = self.linear(x, "attn_kv_a_mqa", latent_dim + rope_dim)?;
        let mut q = self.latent_queries(x, count * (plain_dim + rope_dim))?;
        if let Some(factors) = query_factors {
            q = self.mul(q, factors)?;
        }
        let [plain_q, q] = self.split(q, [plain_dim, rope_dim])?;
        let [v, k] = self.split(compressed, [latent_dim, rope_dim])?;
        let v = self.rms_norm(v, "attn_kv_a_norm")?;
        let heads = Heads { queries: count, kv: 1, key_dim: rope_dim, value_dim: latent_dim, scale: latent.scale };
        let qkv = self.rope_qk(Qkv { q, k, v, heads }, latent.rope)?;
        let cache = self.new_cache(qkv.heads, None, false)?;
        self.store(cache, qkv)?;

        let routing = Some(latent.all_heads);
        let latent_q =
            self.project(plain_q, "attn_k_b", MatrixShape { inputs: plain_dim, outputs: latent_dim, routing })?;
        let mut operands = self.attention_operands(qkv.q, cache)?;
        operands.push(self.rotate_values(cache, latent_q)?);
        let h = self.op(op::LatentAttention::new(count, latent.scale), &operands)?;
        let h = self.rotate_values(cache, h)?;
        let h = self.project(h, "attn_v_b", MatrixShape { inputs: latent_dim, outputs: value_dim, routing })?;
        let h = self.after_token_mixing(h)?;
        self.linear_out(h, "attn_output")
    }

    /// The larger models compress their queries too.
    fn latent_queries(&mut self, x: Value, len: usize) -> Result<Value> {
        if self.has("attn_q.weight") {
            return self.linear(x, "attn_q", len);
        }
        let q = self.linear(x, "attn_q_a", self.settings.count("attention.q_lora_rank")?)?;
        let q = self.rms_norm(q, "attn_q_a_norm")?;
        self.linear(q, "attn_q_b", len)
    }

    fn split_latent_loras(&mut self, heads: LatentHeads) -> Result<()> {
        let names = ["attn_kv_b", "attn_k_b", "attn_v_b"].map(|name| self.full_name(&format!("{name}.weight")));
        self.loras.iter_mut().try_for_each(|lora| lora.split_latent(&names, heads))
    }
}
