//! gpt-oss. It has experts with a clamped activation, a sink for each attention head, biases throughout, and a window
//! in every other layer.

use serde_json::json;
use tensor_ir::Value;
use tensor_ir::op::{ClampedSwiglu, NormKind, Pairing};

use super::refused_keys::{ATTENTION_VARIANTS, MULTIPLIERS, ROPE_VARIANTS, ROUTING_VARIANTS, SCORE_SOFTCAP};
use super::{Architecture, same_order};
use crate::Result;
use crate::import::Importer;
use crate::text::TextBuilder;

pub(super) const GPT_OSS: Architecture = Architecture {
    name: "gpt-oss",
    model_types: &["gpt_oss"],
    is_encoder: false,
    norm: NormKind::Rms,
    llama_cpp_opens_rotated: false,
    refused_keys: &[ATTENTION_VARIANTS, SCORE_SOFTCAP, ROPE_VARIANTS, MULTIPLIERS, ROUTING_VARIANTS],
    tensor_names: &[
        ("self_attn.sinks", "attn_sinks.weight"),
        ("post_attention_layernorm", "post_attention_norm"),
        ("mlp.router", "ffn_gate_inp"),
        ("mlp.experts.gate_up_proj_bias", "ffn_gate_up_exps.bias"),
        ("mlp.experts.gate_up_proj_blocks", "ffn_gate_up_exps.blocks"),
        ("mlp.experts.gate_up_proj_scales", "ffn_gate_up_exps.scales"),
        ("mlp.experts.down_proj_bias", "ffn_down_exps.bias"),
        ("mlp.experts.down_proj_blocks", "ffn_down_exps.blocks"),
        ("mlp.experts.down_proj_scales", "ffn_down_exps.scales"),
    ],
    reorder: same_order,
    import,
    build,
};

/// Every second layer has full attention.
const PERIOD: usize = 2;

/// GGUF has no keys for these.
const ALPHA: f64 = 1.702;
const LIMIT: f64 = 7.0;

fn import(i: &mut Importer) -> Result<()> {
    i.config.defaults(json!({
        "head_dim": 64, "num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
        "sliding_window": 128, "num_experts_per_tok": 4, "rope_theta": 150000,
        "rope_parameters": {
            "rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096,
        },
    }));
    i.config.allow_only("swiglu_alpha", ALPHA)?;
    i.config.allow_only("swiglu_limit", LIMIT)?;
    i.config.allow_only("attention_bias", true)?;
    i.decoder("silu")?;
    i.rope()?;
    i.windows(|layer| !(layer + 1).is_multiple_of(PERIOD))?;
    i.experts()?;
    i.interleaved_experts()
}

fn build(m: &mut TextBuilder) -> Result<Value> {
    let rope = m.rope(m.settings.heads(0)?.key_dim, Pairing::Halves)?;
    let x = m.embed()?;
    let x = m.layers(x, |m, layer, x| {
        let h = m.rms_norm(x, "attn_norm")?;
        let qkv = m.qkv(h, m.settings.heads(layer)?)?;
        let qkv = m.rope_qk(qkv, rope)?;
        let cache = m.store_kv(qkv, m.settings.window(layer, PERIOD)?)?;
        let sinks = m.vector("attn_sinks.weight", qkv.heads.queries)?;
        let h = m.attend(qkv.q, cache, Some(sinks))?;
        let h = m.linear_out(h, "attn_output")?;
        let x = m.add(x, h)?;

        let h = m.rms_norm(x, "post_attention_norm")?;
        let scores = m.router(h)?;
        let h = m.experts(h, scores, ClampedSwiglu::new(ALPHA as f32, LIMIT as f32))?;
        m.require_biases(&["attn_q", "attn_k", "attn_v", "attn_qkv", "attn_output"])?;
        m.require_biases(&["ffn_gate_inp", "ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"])?;
        m.add(x, h)
    })?;
    m.logits(x)
}
