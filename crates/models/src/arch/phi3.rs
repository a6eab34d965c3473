//! Phi-3, Phi-3.5 and Phi-4. One matrix gives queries, keys and values, and one the gate and up projections.

use serde_json::json;
use tensor_ir::Value;
use tensor_ir::op::{Function, NormKind, Pairing};

use super::refused_keys::{ATTENTION_VARIANTS, MULTIPLIERS, ROPE_VARIANTS, SCORE_SOFTCAP};
use super::{Architecture, same_order};
use crate::Result;
use crate::import::Importer;
use crate::text::TextBuilder;

pub(super) const PHI3: Architecture = Architecture {
    name: "phi3",
    model_types: &["phi3"],
    is_encoder: false,
    norm: NormKind::Rms,
    llama_cpp_opens_rotated: false,
    refused_keys: &[ATTENTION_VARIANTS, SCORE_SOFTCAP, ROPE_VARIANTS, MULTIPLIERS],
    tensor_names: &[("self_attn.qkv_proj", "attn_qkv"), ("mlp.gate_up_proj", "ffn_up")],
    reorder: same_order,
    import,
    build,
};

fn import(i: &mut Importer) -> Result<()> {
    i.config.defaults(json!({
        "max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5,
    }));
    i.decoder("silu")?;
    i.partial_rope()?;
    // llama.cpp tells Phi-4 from the others by a window of zero.
    i.set("attention.sliding_window", i.config.whole("sliding_window")?.unwrap_or(0));
    Ok(())
}

fn build(m: &mut TextBuilder) -> Result<Value> {
    let rope = m.rope(m.settings.heads(0)?.key_dim, Pairing::Halves)?;
    let x = m.embed()?;
    let x = m.layers(x, |m, layer, x| {
        let h = m.rms_norm(x, "attn_norm")?;
        let qkv = m.qkv(h, m.settings.heads(layer)?)?;
        let qkv = m.rope_qk(qkv, rope)?;
        let h = m.attention(qkv, m.settings.window(layer, 0)?)?;
        let x = m.add(x, h)?;

        let hidden = m.settings.count_in(layer, "feed_forward_length")?;
        let h = m.rms_norm(x, "ffn_norm")?;
        let h = m.linear(h, "ffn_up", 2 * hidden)?;
        let [gate, up] = m.split(h, [hidden; 2])?;
        let h = m.gated(Function::Silu, gate, up)?;
        let h = m.linear_out(h, "ffn_down")?;
        m.add(x, h)
    })?;
    m.logits(x)
}
