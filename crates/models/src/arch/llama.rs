//! Llama, and the models that GGUF files under its name: SmolLM2, Mistral and Mixtral among them.

use serde_json::json;
use tensor_ir::Value;
use tensor_ir::op::Pairing;

use super::Architecture;
use crate::Result;
use crate::import::{Importer, Reorder};
use crate::layers::Builder;
use crate::settings::Settings;

pub(super) const LLAMA: Architecture = Architecture {
    name: "llama",
    model_types: &["llama", "mistral", "ministral", "mixtral"],
    tensor_names: &[
        ("block_sparse_moe.gate", "ffn_gate_inp"),
        ("block_sparse_moe.experts.#.w1", "ffn_gate_exps"),
        ("block_sparse_moe.experts.#.w2", "ffn_down_exps"),
        ("block_sparse_moe.experts.#.w3", "ffn_up_exps"),
    ],
    reorder,
    import,
    build: |m| build(m, None),
};

/// Hugging Face turns the two halves of a head against each other, and GGUF neighbours.
fn reorder(settings: Settings, name: &str) -> Result<Option<Reorder>> {
    let is_turned = matches!(name, "attn_q" | "attn_k");
    Ok(if is_turned { Some(Reorder::rows(0, [2, settings.heads(0)?.key_dim / 2, 1])) } else { None })
}

fn import(i: &mut Importer) -> Result<()> {
    match i.model_type {
        // Multimodal checkpoints leave out whatever has its default value.
        "llama" => i.config.defaults(json!({
            "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32, "num_attention_heads": 32,
            "max_position_embeddings": 2048,
        })),
        "mixtral" => i.config.defaults(json!({ "rope_theta": 1e6, "rms_norm_eps": 1e-5 })),
        _ => i.config.defaults(json!({
            "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32,
            "num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096,
        })),
    }
    i.decoder("silu")?;
    i.rope()?;
    match i.model_type {
        "llama" => Ok(()),
        "mixtral" => i.experts().and_then(|()| i.split_gate_up_experts()).and_then(|()| i.windows(|_| true)),
        _ => i.windows(|_| true),
    }
}

/// `query_factors` has a factor for each token's queries.
pub(super) fn build(m: &mut Builder, query_factors: Option<Value>) -> Result<Value> {
    let rope = m.rope(m.settings.heads(0)?.key_dim, Pairing::Adjacent)?;
    let x = m.embed()?;
    let x = m.layers(x, |m, layer, x| {
        let h = m.rms_norm(x, "attn_norm")?;
        let qkv = m.qkv(h, m.settings.heads(layer)?)?;
        let mut qkv = m.turn_qk(qkv, rope)?;
        if let Some(factors) = query_factors {
            qkv.q = m.mul(qkv.q, factors)?;
        }
        let h = m.attention(qkv, m.settings.window(layer, 0)?)?;
        let x = m.add(x, h)?;

        let h = m.rms_norm(x, "ffn_norm")?;
        let h = m.swiglu(h)?;
        m.add(x, h)
    })?;
    m.logits(x)
}
