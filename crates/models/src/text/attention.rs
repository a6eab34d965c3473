//! Attention over the paged KV cache.

use tensor_ir::{DType, Op, PAGE_TOKENS, Value, op};

use super::TextBuilder;
use crate::builder::Qkv;
use crate::settings::Heads;
use crate::{Error, KvGroup, KvLayout, Result};

/// The tokens that a Q3_0 cache also keeps as F16.
const RECENT_TOKENS: usize = 128;

/// One layer's part of the KV cache. Later layers may read it too.
#[derive(Clone, Copy)]
pub(crate) struct LayerCache {
    /// The index of its [`KvGroup`].
    pub(super) group: usize,
    keys: Value,
    values: Value,
    heads: Heads,
    /// Beside a Q3_0 pool: the group of the recent tokens, and their keys and values.
    recent: Option<(usize, [Value; 2])>,
}

impl LayerCache {
    /// The same pools, reached through the inputs of another group.
    pub(super) fn in_group(self, group: usize) -> Self {
        Self { group, ..self }
    }
}

impl TextBuilder<'_> {
    /// Stores the keys and values, attends to them, and applies `attn_output`.
    pub(crate) fn attention(&mut self, qkv: Qkv, window: Option<usize>) -> Result<Value> {
        let cache = self.store_kv(qkv, window)?;
        let attended = self.attend(qkv.q, cache, None)?;
        self.linear_out(attended, "attn_output")
    }

    /// Like [`TextBuilder::attention`], but the sigmoid of `gate` scales each head, or each of its values.
    pub(crate) fn gated_attention(&mut self, qkv: Qkv, window: Option<usize>, gate: Value) -> Result<Value> {
        let cache = self.store_kv(qkv, window)?;
        self.attend_with_gate(qkv.q, cache, gate)
    }

    /// Like [`TextBuilder::gated_attention`], with pools that exist already.
    pub(crate) fn gated_attention_in(&mut self, cache: LayerCache, qkv: Qkv, gate: Value) -> Result<Value> {
        self.store(cache, qkv)?;
        self.attend_with_gate(qkv.q, cache, gate)
    }

    fn attend_with_gate(&mut self, q: Value, cache: LayerCache, gate: Value) -> Result<Value> {
        let attended = self.attend(q, cache, None)?;
        let gate = self.activate(gate, op::Function::Sigmoid)?;
        let gated = self.mul(attended, gate)?;
        self.linear_out(gated, "attn_output")
    }

    /// Stores keys and values for [`TextBuilder::attend`].
    pub(crate) fn store_kv(&mut self, qkv: Qkv, window: Option<usize>) -> Result<LayerCache> {
        let is_encoder = self.state.architecture.is_encoder;
        // A decoder's window hides nothing if it is as long as the context.
        let window = window.filter(|&window| is_encoder || window < self.state.description.trained_context);
        let cache = self.new_cache(qkv.heads, window, !is_encoder && window.is_none())?;
        self.store(cache, qkv)?;
        Ok(cache)
    }

    /// Adds one layer's pools. Three bits alone are too few, so without a copy of the recent tokens Q3_0 becomes Q4_0.
    pub(super) fn new_cache(
        &mut self,
        heads: Heads,
        window: Option<usize>,
        may_copy_recent: bool,
    ) -> Result<LayerCache> {
        let mut types = [self.state.options.key_type, self.state.options.value_type];
        if !may_copy_recent {
            types = types.map(|dtype| if dtype == DType::Q3_0 { DType::Q4_0 } else { dtype });
        }
        let group = self.kv_group(window, false)?;
        // These scales matter only to a cache of FP8, which none here is.
        self.ignore("attn_k.k_scale");
        self.ignore("attn_v.v_scale");
        let [keys, values] = match self.state.kv_groups[group].pools[..] {
            // An encoder runs each text whole, so each layer can write over the keys and values of the one before.
            [keys, values] if self.state.architecture.is_encoder => [keys, values],
            _ => self.add_pools(group, heads, types)?,
        };
        let mut recent = None;
        if types.contains(&DType::Q3_0) {
            let group = self.kv_group(Some(RECENT_TOKENS), true)?;
            recent = Some((group, self.add_pools(group, heads, [DType::F16; 2])?));
        }
        Ok(LayerCache { group, keys, values, heads, recent })
    }

    /// Writes the tokens' keys and values into each of a layer's pools.
    pub(super) fn store(&mut self, cache: LayerCache, qkv: Qkv) -> Result<()> {
        let k = self.rotate_for(cache.keys, qkv.k, cache.heads.key_dim)?;
        let v = self.rotate_values(cache, qkv.v)?;
        for (group, [keys, values]) in std::iter::once((cache.group, [cache.keys, cache.values])).chain(cache.recent) {
            let slots = self.state.kv_groups[group].slots;
            self.op(op::StoreKv::new(cache.heads.kv), &[keys, values, k, v, slots])?;
        }
        Ok(())
    }

    /// `sinks` has one more score for each head's softmax.
    pub(crate) fn attend(&mut self, q: Value, cache: LayerCache, sinks: Option<Value>) -> Result<Value> {
        let Heads { queries, kv, scale, .. } = cache.heads;
        let softcap = self.settings.optional_number("attn_logit_softcapping")?.unwrap_or(0.0);
        let mut op = Op::from(op::Attention::new(queries, kv, scale, softcap));
        let mut operands = self.attention_operands(q, cache)?;
        if let Some((group, [keys, values])) = cache.recent {
            op = op::TieredAttention::new(queries, kv, scale, softcap).into();
            operands.extend([keys, values, self.state.kv_groups[group].pages, self.spans_for(q, group)?]);
        }
        operands.extend(sinks);
        let attended = self.op(op, &operands)?;
        let attended = self.rotate_values(cache, attended)?;
        self.after_token_mixing(attended)
    }

    /// The operands that every kind of attention starts with.
    pub(super) fn attention_operands(&mut self, q: Value, cache: LayerCache) -> Result<Vec<Value>> {
        let spans = self.spans_for(q, cache.group)?;
        let q = self.rotate_for(cache.keys, q, cache.heads.key_dim)?;
        Ok(vec![q, cache.keys, cache.values, self.state.kv_groups[cache.group].pages, spans])
    }

    /// Rotates heads as the cache's values are, or back.
    pub(super) fn rotate_values(&mut self, cache: LayerCache, heads: Value) -> Result<Value> {
        self.rotate_for(cache.values, heads, cache.heads.value_dim)
    }

    /// For a pool of three or four bits, rotates each head so that its outliers are spread over all its values. The
    /// rotation keeps dot products, and is its own inverse.
    fn rotate_for(&mut self, pool: Value, heads: Value, head_dim: usize) -> Result<Value> {
        if !matches!(self.graph.ty(pool).dtype, DType::Q4_0 | DType::Q3_0) {
            return Ok(heads);
        }
        self.op(op::Hadamard::new(1 << head_dim.trailing_zeros()), &[heads])
    }

    /// The input that has a span for each row of `q`, which is either each token or each output row.
    fn spans_for(&mut self, q: Value, group: usize) -> Result<Value> {
        if self.graph.ty(q).rows != self.state.outputs.into() {
            return Ok(self.state.kv_groups[group].spans);
        }
        if let Some(spans) = self.state.kv_groups[group].output_spans {
            return Ok(spans);
        }
        let spans = self.input(DType::I32, self.state.outputs, 3)?;
        self.state.kv_groups[group].output_spans = Some(spans);
        Ok(spans)
    }

    /// The index of the group for this window. The first layer that has the window adds it.
    fn kv_group(&mut self, window: Option<usize>, is_recent_copy: bool) -> Result<usize> {
        let is_alike = |group: &KvGroup| group.window == window && group.is_recent_copy == is_recent_copy;
        if let Some(index) = self.state.kv_groups.iter().position(is_alike) {
            return Ok(index);
        }
        let group = KvGroup { is_recent_copy, ..self.new_kv_group(window)? };
        self.state.kv_groups.push(group);
        self.state.description.kv_groups.push(KvLayout { window, layers: 0, key_len: 0, value_len: 0 });
        Ok(self.state.kv_groups.len() - 1)
    }

    /// Adds the inputs of a group that has no pools yet.
    pub(super) fn new_kv_group(&mut self, window: Option<usize>) -> Result<KvGroup> {
        let page_list = self.symbol(self.state.options.page_list)?;
        let slots = self.token_input(1)?;
        let spans = self.token_input(3)?;
        let pages = self.input(DType::I32, page_list, 1)?;
        Ok(KvGroup {
            window,
            is_recent_copy: false,
            slots,
            spans,
            output_spans: None,
            pages,
            page_list,
            pools: Vec::new(),
        })
    }

    /// Adds a pool for one layer's keys and another for its values.
    fn add_pools(&mut self, group: usize, heads: Heads, [key_type, value_type]: [DType; 2]) -> Result<[Value; 2]> {
        let keys = self.add_pool(group, key_type, heads.kv, heads.key_dim)?;
        let values = self.add_pool(group, value_type, heads.kv, heads.value_dim)?;
        let layout = &mut self.state.description.kv_groups[group];
        layout.layers += 1;
        layout.key_len += heads.kv * heads.key_dim;
        layout.value_len += heads.kv * heads.value_dim;
        Ok([keys, values])
    }

    fn add_pool(&mut self, group: usize, dtype: DType, heads: usize, head_dim: usize) -> Result<Value> {
        let is_pool_type = matches!(dtype, DType::F16 | DType::Q8_0 | DType::Q4_0 | DType::Q3_0);
        if !is_pool_type || !head_dim.is_multiple_of(dtype.block_len()) {
            return Err(Error::new(format!("its heads of {head_dim} values can't be cached as {dtype}; use F16")));
        }
        self.add_paged_state(group, dtype, (heads * head_dim).saturating_mul(PAGE_TOKENS))
    }

    /// Adds a state with a row of `page_len` values for each of a group's pages.
    pub(super) fn add_paged_state(&mut self, group: usize, dtype: DType, page_len: usize) -> Result<Value> {
        let pages = self.state.options.pages.get(group).copied().unwrap_or(1);
        let pool = self.state_tensor(dtype, pages, page_len)?;
        self.state.kv_groups[group].pools.push(pool);
        Ok(pool)
    }
}
