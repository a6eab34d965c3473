//! Qwen3, which normalises each head of the queries and keys.

use serde_json::json;
use tensor_ir::Value;
use tensor_ir::op::Pairing;

use super::{Architecture, same_order};
use crate::Result;
use crate::import::Importer;
use crate::layers::Builder;

pub(super) const QWEN3: Architecture =
    Architecture { name: "qwen3", model_types: &["qwen3"], tensor_names: &[], reorder: same_order, import, build };

fn import(i: &mut Importer) -> Result<()> {
    i.config.defaults(json!({ "head_dim": 128, "max_position_embeddings": 32768 }));
    i.decoder("silu")?;
    i.rope()?;
    i.optional_windows()
}

fn build(m: &mut Builder) -> Result<Value> {
    let rope = m.rope(m.settings.heads(0)?.key_dim, Pairing::Halves)?;
    let x = m.embed()?;
    let x = m.layers(x, |m, layer, x| {
        let h = m.rms_norm(x, "attn_norm")?;
        let qkv = m.qkv(h, m.settings.heads(layer)?)?;
        let qkv = m.norm_qk(qkv)?;
        let qkv = m.turn_qk(qkv, rope)?;
        let h = m.attention(qkv, m.settings.window(layer, 0)?)?;
        let x = m.add(x, h)?;

        let h = m.rms_norm(x, "ffn_norm")?;
        let h = m.swiglu(h)?;
        m.add(x, h)
    })?;
    m.logits(x)
}
