//! Qwen's sparse attention. A small *indexer* scores blocks of earlier tokens, and a token attends only to the best.

use tensor_ir::{DType, PAGE_TOKENS, Value, op};

use super::TextBuilder;
use crate::Result;
use crate::builder::{Qkv, Rope};
use crate::refusal::unsupported;
use crate::settings::{Heads, MAX_HEAD};

/// What all of a model's sparse attention layers share.
#[derive(Clone, Copy)]
pub(crate) struct Indexer {
    heads: usize,
    /// The tokens in a block.
    block: usize,
    kept_blocks: usize,
    query_rope: Rope,
    /// Gives each token the angles of the first token of the block that it would end.
    key_rope: Rope,
}

impl TextBuilder<'_> {
    pub(crate) fn indexer(&mut self, rope: Rope, block: usize) -> Result<Indexer> {
        const BUDGET: &str = "attention.indexer.top_k";
        const LENGTH: &str = "attention.indexer.key_length";
        let settings = self.settings;
        if block < 2 || !PAGE_TOKENS.is_multiple_of(block) {
            return Err(unsupported(format_args!("a {} of {block}", settings.key("attention.compress_ratios"))));
        }
        let budget = settings.count(BUDGET)?;
        if !budget.is_multiple_of(block) {
            return Err(settings.invalid(BUDGET, format!("a multiple of the {block} tokens in a block")));
        }
        let bounded = |name| settings.bounded(name, settings.get(name)?, MAX_HEAD);
        let query_rope = Rope { head_dim: bounded(LENGTH)?, ..rope };
        if query_rope.head_dim < self.cols(rope.angles) {
            return Err(settings.invalid(LENGTH, format!("at least the rope's {}", self.cols(rope.angles))));
        }
        let mut oldest = vec![0.0; block];
        oldest[0] = 1.0;
        let angles = self.combine_recent(rope.angles, "indexer.block_start", &oldest)?;
        Ok(Indexer {
            heads: bounded("attention.indexer.head_count")?,
            block,
            kept_blocks: budget / block,
            query_rope,
            key_rope: Rope { angles, ..query_rope },
        })
    }

    /// Stores the keys and values, and attends to those that the indexer chooses by `x`, the layer's input.
    pub(crate) fn attend_sparsely(&mut self, x: Value, qkv: Qkv, indexer: Indexer) -> Result<Value> {
        let Indexer { heads, block, kept_blocks, query_rope, key_rope } = indexer;
        let len = query_rope.head_dim;
        let cache = self.new_cache(qkv.heads, None, false)?;
        self.store(cache, qkv)?;
        let [q, k] = self.linears(x, "indexer.qk_proj", [("indexer.q_proj", heads * len), ("indexer.k_proj", len)])?;
        // Every token makes the key of the block that it would end, and only those that do end one store it.
        let k = self.combine_recent(k, "indexer.block_mean", &vec![1.0 / block as f32; block])?;
        let k = self.rms_norm(k, "indexer.k_norm")?;
        let k = self.apply_rope(k, key_rope)?;
        let q = self.grouped_rms_norm(q, len, Some("indexer.q_norm.weight"))?;
        let q = self.apply_rope(q, query_rope)?;

        let index = self.add_paged_state(cache.group, DType::F32, PAGE_TOKENS / block * len)?;
        let slots = self.state.kv_groups[cache.group].slots;
        self.op(op::StoreBlockKeys::new(block), &[index, k, slots])?;
        let mut operands = self.attention_operands(qkv.q, cache)?;
        operands.extend([q, index]);
        let Heads { queries, kv, scale, .. } = qkv.heads;
        let attended = self.op(op::SparseAttention::new(queries, kv, scale, block, kept_blocks), &operands)?;
        let attended = self.rotate_values(cache, attended)?;
        self.after_token_mixing(attended)
    }
}
