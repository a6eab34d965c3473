//! Qwen2 and Qwen2.5. Queries, keys and values have biases.

use serde_json::json;
use tensor_ir::Value;
use tensor_ir::op::{Function, NormKind, Pairing};

use super::refused_keys::{ATTENTION_VARIANTS, MULTIPLIERS, ROPE_VARIANTS, SCORE_SOFTCAP};
use super::{Architecture, same_order};
use crate::Result;
use crate::import::Importer;
use crate::text::TextBuilder;

pub(super) const QWEN2: Architecture = Architecture {
    name: "qwen2",
    model_types: &["qwen2"],
    is_encoder: false,
    norm: NormKind::Rms,
    llama_cpp_opens_rotated: false,
    refused_keys: &[ATTENTION_VARIANTS, SCORE_SOFTCAP, ROPE_VARIANTS, MULTIPLIERS],
    tensor_names: &[],
    reorder: same_order,
    import,
    build,
};

fn import(i: &mut Importer) -> Result<()> {
    i.config.defaults(json!({
        "hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32, "num_attention_heads": 32,
        "max_position_embeddings": 32768,
    }));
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
        m.require_biases(&["attn_q", "attn_k", "attn_v"])?;
        let qkv = m.rope_qk(qkv, rope)?;
        let h = m.attention(qkv, m.settings.window(layer, 0)?)?;
        let x = m.add(x, h)?;

        let h = m.rms_norm(x, "ffn_norm")?;
        let h = m.feed_forward(h, Function::Silu)?;
        m.add(x, h)
    })?;
    m.logits(x)
}
