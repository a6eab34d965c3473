//! Attention over paged pools of keys and values.

use tensor_ir::{DType, PAGE_TOKENS, Symbol, Value, op};

use super::{Builder, graph_error};
use crate::settings::Heads;
use crate::{Error, KvGroup, KvLayout, Result};

/// A layer's queries, keys and values.
#[derive(Clone, Copy)]
pub(crate) struct Qkv {
    pub(crate) q: Value,
    pub(crate) k: Value,
    pub(crate) v: Value,
    pub(crate) heads: Heads,
}

/// A layer's pools, which later layers may read too.
#[derive(Clone, Copy)]
pub(crate) struct Cache {
    group: usize,
    keys: Value,
    values: Value,
    heads: Heads,
}

impl Builder<'_> {
    pub(crate) fn qkv(&mut self, x: Value, heads: Heads) -> Result<Qkv> {
        self.qkv_with(x, heads, heads.key_dim)
    }

    /// The projections, with `query_dim` values for each query head.
    pub(crate) fn qkv_with(&mut self, x: Value, heads: Heads, query_dim: usize) -> Result<Qkv> {
        let parts = [
            ("attn_q", heads.queries * query_dim),
            ("attn_k", heads.kv * heads.key_dim),
            ("attn_v", heads.kv * heads.value_dim),
        ];
        let [q, k, v] = self.linears(x, "attn_qkv", parts)?;
        Ok(Qkv { q, k, v, heads })
    }

    /// Normalises each head of the queries and of the keys.
    pub(crate) fn norm_qk(&mut self, qkv: Qkv) -> Result<Qkv> {
        let q = self.rms_norm_runs(qkv.q, qkv.heads.key_dim, Some("attn_q_norm.weight"))?;
        let k = self.rms_norm_runs(qkv.k, qkv.heads.key_dim, Some("attn_k_norm.weight"))?;
        Ok(Qkv { q, k, ..qkv })
    }

    /// Stores the keys and values, attends to them, and applies `attn_output`.
    pub(crate) fn attention(&mut self, qkv: Qkv, window: Option<usize>) -> Result<Value> {
        let cache = self.store(qkv, window)?;
        let attended = self.attend(qkv.q, cache, None)?;
        self.linear_out(attended, "attn_output")
    }

    pub(crate) fn store(&mut self, qkv: Qkv, window: Option<usize>) -> Result<Cache> {
        let heads = qkv.heads;
        let is_encoder = self.architecture.is_encoder();
        let group = self.kv_group(window.filter(|&window| is_encoder || window < self.description.trained_context))?;
        // An encoder runs each text whole, so a layer's keys and values are of no use after it.
        if let (true, &[keys, values]) = (is_encoder, &self.kv_groups[group].pools[..]) {
            self.op(op::StoreKv::new(heads.kv), &[keys, values, qkv.k, qkv.v, self.kv_groups[group].slots])?;
            return Ok(Cache { group, keys, values, heads });
        }
        let keys = self.pool(group, self.limits.key_type, heads.kv, heads.key_dim)?;
        let values = self.pool(group, self.limits.value_type, heads.kv, heads.value_dim)?;
        self.op(op::StoreKv::new(heads.kv), &[keys, values, qkv.k, qkv.v, self.kv_groups[group].slots])?;

        let layout = &mut self.description.kv_groups[group];
        layout.layers += 1;
        layout.key_len += heads.kv * heads.key_dim;
        layout.value_len += heads.kv * heads.value_dim;
        Ok(Cache { group, keys, values, heads })
    }

    pub(crate) fn attend(&mut self, q: Value, cache: Cache, sinks: Option<Value>) -> Result<Value> {
        let spans = match (self.has_output_rows(q), self.kv_groups[cache.group].output_spans) {
            (false, _) => self.kv_groups[cache.group].spans,
            (true, Some(spans)) => spans,
            (true, None) => {
                let spans = self.ids(self.outputs, 3)?;
                *self.kv_groups[cache.group].output_spans.insert(spans)
            }
        };
        let operands = [&[q, cache.keys, cache.values, self.kv_groups[cache.group].pages, spans], sinks.as_slice()];
        let Heads { queries, kv, scale, .. } = cache.heads;
        let attended = self.op(op::Attention::new(queries, kv, scale, 0.0), &operands.concat())?;
        self.mixed(attended)
    }

    pub(super) fn ids(&mut self, rows: Symbol, cols: usize) -> Result<Value> {
        self.graph.input(DType::I32, rows, cols).map_err(graph_error)
    }

    fn kv_group(&mut self, window: Option<usize>) -> Result<usize> {
        if let Some(index) = self.kv_groups.iter().position(|group| group.window == window) {
            return Ok(index);
        }
        let page_list = self.graph.symbol(self.limits.page_list).map_err(graph_error)?;
        let (slots, spans, pages) = (self.ids(self.tokens, 1)?, self.ids(self.tokens, 3)?, self.ids(page_list, 1)?);
        self.kv_groups.push(KvGroup { window, slots, spans, output_spans: None, pages, page_list, pools: Vec::new() });
        self.description.kv_groups.push(KvLayout { window, layers: 0, key_len: 0, value_len: 0 });
        Ok(self.kv_groups.len() - 1)
    }

    fn pool(&mut self, group: usize, dtype: DType, heads: usize, head_dim: usize) -> Result<Value> {
        if !matches!(dtype, DType::F16 | DType::Q8_0) || !head_dim.is_multiple_of(dtype.block_len()) {
            return Err(Error::new(format!("its heads of {head_dim} values can't be cached as {dtype}; use F16")));
        }
        let pages = self.limits.pages.get(group).copied().unwrap_or(1);
        let pool =
            self.graph.state(dtype, pages, (heads * head_dim).saturating_mul(PAGE_TOKENS)).map_err(graph_error)?;
        self.kv_groups[group].pools.push(pool);
        Ok(pool)
    }
}
