//! Qwen3, which normalises each head of the queries and keys.

use serde_json::json;
use tensor_ir::Value;
use tensor_ir::op::{NormKind, Pairing};

use super::refused_keys::{ATTENTION_VARIANTS, MULTIPLIERS, ROPE_VARIANTS, ROUTING_VARIANTS, SCORE_SOFTCAP};
use super::{Architecture, same_order};
use crate::Result;
use crate::import::Importer;
use crate::text::TextBuilder;

pub(super) const QWEN3: Architecture = Architecture {
    name: "qwen3",
    model_types: &["qwen3"],
    is_encoder: false,
    norm: NormKind::Rms,
    llama_cpp_opens_rotated: true,
    refused_keys: &[ATTENTION_VARIANTS, SCORE_SOFTCAP, ROPE_VARIANTS, MULTIPLIERS, ROUTING_VARIANTS],
    tensor_names: &[],
    reorder: same_order,
    import,
    build,
};

fn import(i: &mut Importer) -> Result<()> {
    i.config.defaults(json!({ "head_dim": 128, "max_position_embeddings": 32768 }));
    i.decoder("silu")?;
    i.rope()?;
    i.optional_windows()
}

fn build(m: &mut TextBuilder) -> Result<Value> {
    let rope = m.rope(m.settings.heads(0)?.key_dim, Pairing::Halves)?;
    let x = m.embed()?;
    let x = m.layers(x, |m, layer, x| {
        let h = m.rms_norm(x, "attn_norm")?;
        let qkv = m.qkv(h, m.settings.heads(layer)?)?;
        let qkv = m.norm_qk(qkv)?;
        let qkv = m.rope_qk(qkv, rope)?;
        let h = m.attention(qkv, m.settings.window(layer, 0)?)?;
        let x = m.add(x, h)?;

        let h = m.rms_norm(x, "ffn_norm")?;
        let h = m.swiglu(h)?;
        m.add(x, h)
    })?;
    m.logits(x)
}
