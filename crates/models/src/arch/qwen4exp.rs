//! Qwen3.8-Flash-Next: Qwen3.5 with experts, but with hyper-connections in place of its residuals and their norms,
//! with sparse attention, and with a table of n-grams that one layer reads.

use brisq_formats::Tensor;
use serde_json::json;
use tensor_ir::Value;
use tensor_ir::op::Function;

use super::qwen35::{self, QWEN35};
use super::{Architecture, joined};
use crate::builder::Rope;
use crate::import::{Importer, convolution_kernel, names};
use crate::refusal::{damaged, unsupported};
use crate::text::{LayerCache, PredictionLayer, TextBuilder};
use crate::{Result, values};

pub(super) const QWEN4_EXP: Architecture = Architecture {
    name: "qwen4exp",
    model_types: &["qwen4_exp_text", "qwen4_exp"],
    llama_cpp_opens_rotated: false,
    tensor_names: &joined::<{ OWN_NAMES.len() + QWEN35.tensor_names.len() }>(OWN_NAMES, QWEN35.tensor_names),
    import,
    build,
    ..QWEN35
};

const OWN_NAMES: &[(&str, &str)] = &[
    ("hyper_connection_mixer.hc_norm", "output_hc_norm"),
    ("hyper_connection_mixer.input_mix_weight_down", "output_hc_down"),
    ("hyper_connection_mixer.input_mix_weight_up", "output_hc_up"),
    ("attn_hyper_connection.hc_norm", "hc_attn_norm"),
    ("attn_hyper_connection.input_mix_weight_down", "hc_attn_down"),
    ("attn_hyper_connection.input_mix_weight_up", "hc_attn_up"),
    ("attn_hyper_connection.block_inject_weight", "hc_attn_inject"),
    ("mlp_hyper_connection.hc_norm", "hc_ffn_norm"),
    ("mlp_hyper_connection.input_mix_weight_down", "hc_ffn_down"),
    ("mlp_hyper_connection.input_mix_weight_up", "hc_ffn_up"),
    ("mlp_hyper_connection.block_inject_weight", "hc_ffn_inject"),
    ("self_attn.indexer.index_qk_proj", "indexer.qk_proj.weight"),
    ("self_attn.indexer.q_layernorm", "indexer.q_norm.weight"),
    ("self_attn.indexer.k_layernorm", "indexer.k_norm.weight"),
    ("ple.key_proj", "ple_key"),
    ("ple.value_proj", "ple_value"),
    ("ple.norm_key", "ple_norm_key"),
    ("ple.norm_query", "ple_norm_query"),
    ("ple.norm_conv", "ple_norm_conv"),
    ("ple.conv1d", "ple_conv1d"),
    ("ple.ple_embedding.ngram_embedding", names::SHARDED),
    ("ple.ple_embedding.ngram_embedding.shard.#", names::SHARDED),
    ("ple.ple_embedding.layer_multipliers", "layer_multipliers.integers"),
    ("ple.ple_embedding.ngram_heads_offsets", "head_offsets.integers"),
    ("ple.ple_embedding.ngram_heads_vocab_sizes", "head_vocab_sizes.integers"),
    ("mtp.fc_embedding", "nextn.e_proj.weight"),
    ("mtp.fc_hidden", "nextn.h_proj.weight"),
    ("mtp.hyper_connection_mixer.hc_norm", "nextn.hc_head_norm.weight"),
    ("mtp.hyper_connection_mixer.input_mix_weight_down", "nextn.hc_head_down.weight"),
    ("mtp.hyper_connection_mixer.input_mix_weight_up", "nextn.hc_head_up.weight"),
];

/// It takes all the streams, before they are joined.
const PREDICTION: PredictionLayer = PredictionLayer {
    keys_and_values: |m, streams, rope| {
        let x = m.sublayer_input(streams, "hc_attn")?;
        qwen35::keys_and_values(m, x, rope)
    },
    rest: predict,
    ..qwen35::PREDICTION
};

const BLOCKS: &str = "attention.compress_ratios";
/// The tokens in an indexer's block, in the published model. Some versions of llama.cpp's converter write zeros.
const USUAL_BLOCK: usize = 4;

fn import(i: &mut Importer) -> Result<()> {
    i.config.defaults(json!({ "hc_count": 4, "hc_lowrank": 320 }));
    // GGUF has no key for it.
    if i.config.text("output_gate_type")? != Some("sigmoid") {
        return Err(i.config.unsupported("output_gate_type"));
    }
    i.config.allow_only("indexer_kv_heads", 1)?;
    qwen35::import_layers(i, "sigmoid")?;
    qwen35::import_sections(i)?;
    qwen35::import_experts(i)?;
    if i.config.flag("norm_topk_prob")? == Some(false) {
        i.set("expert_weights_norm", false);
    }
    i.counts(&[
        ("hc_count", "hyper_connection.count"),
        ("hc_lowrank", "hyper_connection.low_rank"),
        ("indexer_n_heads", "attention.indexer.head_count"),
        ("indexer_head_dim", "attention.indexer.key_length"),
        ("indexer_budget", "attention.indexer.top_k"),
    ])?;
    let block = i.config.count("indexer_compress_ratio")? as i32;
    let recurrent: Vec<bool> = i.settings().get("attention.recurrent_layers")?.unwrap_or_default();
    i.set(BLOCKS, Vec::from_iter(recurrent.into_iter().map(|is_recurrent| if is_recurrent { 0 } else { block })));
    let len = i.config.count("indexer_head_dim")?;
    let queries = i.config.count("indexer_n_heads")? * len;
    i.split_rows("indexer.qk_proj", [("indexer.q_proj", queries), ("indexer.k_proj", len)])?;
    i.join_columns(["nextn.e_proj", "nextn.h_proj"], "nextn.eh_proj")?;

    match i.config.numbers("ple_layer_ids")?.as_deref() {
        None | Some([]) => Ok(()),
        Some(&[number]) if number >= 1.0 => import_ngrams(i, number as usize - 1),
        Some(_) => Err(i.config.unsupported("ple_layer_ids")),
    }
}

fn import_ngrams(i: &mut Importer, layer: usize) -> Result<()> {
    i.config.defaults(json!({ "ngram_size": 3, "heads_per_ngram": 8, "ple_conv_kernel_size": 4 }));
    i.set("ple.layers", vec![layer as i32]);
    i.counts(&[
        ("ngram_size", "ple.ngram_size"),
        ("heads_per_ngram", "ple.heads_per_ngram"),
        ("ple_conv_kernel_size", "ple.conv_kernel"),
    ])?;
    let end_of_text = i.config.get("eos_token_id").and_then(|ids| ids.get(0).unwrap_or(ids).as_u64());
    i.set("ple.eos_token_id", end_of_text.ok_or_else(|| i.config.invalid("eos_token_id", "a token"))? as u32);
    if let Some(token) = i.outer_config.whole("image_token_id")? {
        i.set("ple.image_token_id", token);
    }

    for name in ["layer_multipliers", "head_offsets", "head_vocab_sizes"] {
        let tensor = take(i, layer, &format!("{name}.integers"))?;
        if tensor.foreign_type() != Some("I64") {
            return Err(damaged(format_args!("the n-grams' {name} are {tensor:?}, but should be I64")));
        }
        let numbers = Vec::from_iter(tensor.raw_data()?.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        i.set(&format!("ple.{name}"), numbers);
    }
    let table = take(i, layer, names::SHARDED)?;
    i.set("embedding_length_per_layer_input", table.row_len());
    i.out.insert("per_layer_token_embd.weight", table);

    for norm in [".ple_norm_key.weight", ".ple_norm_query.weight", ".ple_norm_conv.weight"] {
        i.edit(norm, |_, norm| values::map(norm, |weight| weight + 1.0))?;
    }
    i.edit(".ple_conv1d.weight", convolution_kernel)
}

fn take(i: &mut Importer, layer: usize, name: &str) -> Result<Tensor> {
    let missing = || damaged(format_args!("ple_layer_ids names layer {}, which has no table of n-grams", layer + 1));
    i.out.remove(&format!("blk.{layer}.{name}")).ok_or_else(missing)
}

fn build(m: &mut TextBuilder) -> Result<Value> {
    let rope = qwen35::rope(m)?;
    let indexer = m.indexer(rope, block_size(m)?)?;
    let ngrams = match m.settings.get::<Vec<usize>>("ple.layers")?.as_deref() {
        None | Some([]) => None,
        Some(&[layer]) => Some((layer, m.embed_ngrams()?)),
        Some(_) => return Err(unsupported(format_args!("more than one layer in {}", m.settings.key("ple.layers")))),
    };
    let x = m.embed()?;
    let streams = m.layers(x, |m, layer, x| {
        let mut streams = if layer == 0 { m.in_each_stream(x)? } else { x };
        if let Some((_, rows)) = ngrams.filter(|&(own_layer, _)| own_layer == layer) {
            streams = m.add_ngrams(streams, rows)?;
        }
        let streams = m.hyper_connection(streams, "hc_attn", |m, x| {
            if qwen35::is_recurrent(m, layer)? {
                return qwen35::recurrence(m, x, Function::Sigmoid);
            }
            let (qkv, gate) = qwen35::gated_heads(m, x, layer, rope)?;
            let h = m.attend_sparsely(x, qkv, indexer)?;
            let h = m.gated(Function::Sigmoid, gate, h)?;
            m.linear_out(h, "attn_output")
        })?;
        m.hyper_connection(streams, "hc_ffn", |m, x| qwen35::feed_forward(m, x, layer))
    })?;
    if m.predicts() {
        return m.logits_and_prediction(streams, |m, streams| m.join_streams(streams, "output_hc"), &PREDICTION);
    }
    let streams = m.drop_unneeded_rows(streams)?;
    let x = m.join_streams(streams, "output_hc")?;
    m.scaled_logits(x, 1.0)
}

/// Its attention is dense, which differs from the sparse one only beyond the indexer's budget. The indexer has states
/// that a wrong guess would spoil.
fn predict(m: &mut TextBuilder, streams: Value, rope: Rope, cache: LayerCache) -> Result<[Value; 2]> {
    let layer = m.layer_count();
    let streams = m.hyper_connection(streams, "hc_attn", |m, x| {
        let (qkv, gate) = qwen35::gated_heads(m, x, layer, rope)?;
        m.gated_attention_in(cache, qkv, gate)
    })?;
    let streams = m.hyper_connection(streams, "hc_ffn", |m, x| qwen35::feed_forward(m, x, layer))?;
    Ok([streams, m.join_streams(streams, "nextn.hc_head")?])
}

fn block_size(m: &TextBuilder) -> Result<usize> {
    let mut size = None;
    for layer in 0..m.layer_count() {
        match m.settings.in_layer(layer, BLOCKS)? {
            None | Some(0) => {}
            given if size.is_none() || size == given => size = given,
            _ => return Err(unsupported(format_args!("more than one size in {}", m.settings.key(BLOCKS)))),
        }
    }
    Ok(size.unwrap_or(USUAL_BLOCK))
}
