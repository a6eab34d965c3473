//! Qwen3 with a mixture of experts in place of its feed-forward networks, or of most of them.

use serde_json::json;

use super::Architecture;
use super::qwen3::QWEN3;
use crate::Result;
use crate::import::Importer;

pub(super) const QWEN3_MOE: Architecture =
    Architecture { name: "qwen3moe", model_types: &["qwen3_moe"], import, ..QWEN3 };

fn import(i: &mut Importer) -> Result<()> {
    i.config.defaults(json!({ "max_position_embeddings": 32768, "intermediate_size": 6144 }));
    i.decoder("silu")?;
    i.rope()?;
    i.experts()?;
    i.split_gate_up_experts()?;
    if i.config.flag("norm_topk_prob")? != Some(true) {
        i.set("expert_weights_norm", false);
    }
    // Unlike the dense model's, its window covers all layers.
    if i.config.flag("use_sliding_window")? == Some(true) { i.windows(|_| true) } else { Ok(()) }
}
