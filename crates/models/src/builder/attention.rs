//! The queries, keys and values of an attention layer.

use tensor_ir::Value;
use tensor_ir::op::{self, Pairing};

use super::{Builder, Modality};
use crate::Result;
use crate::refusal::unsupported;
use crate::settings::Heads;

/// A layer's queries, keys and values.
#[derive(Clone, Copy)]
pub(crate) struct Qkv {
    pub(crate) q: Value,
    pub(crate) k: Value,
    pub(crate) v: Value,
    pub(crate) heads: Heads,
}

/// The batch's rope angles, which all layers share, and how a head uses them.
#[derive(Clone, Copy)]
pub(crate) struct Rope {
    pub(crate) angles: Value,
    pub(crate) head_dim: usize,
    pub(crate) pairing: Pairing,
}

impl<M: Modality> Builder<'_, M> {
    /// Projects `x` with `attn_q`, `attn_k` and `attn_v`, or with `attn_qkv` if the file has them fused.
    pub(crate) fn qkv(&mut self, x: Value, heads: Heads) -> Result<Qkv> {
        self.qkv_with_query_dim(x, heads, heads.key_dim)
    }

    /// Like [`Builder::qkv`], but each query head has `query_dim` values.
    pub(crate) fn qkv_with_query_dim(&mut self, x: Value, heads: Heads, query_dim: usize) -> Result<Qkv> {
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
        let q = self.grouped_rms_norm(qkv.q, qkv.heads.key_dim, Some("attn_q_norm.weight"))?;
        let k = self.grouped_rms_norm(qkv.k, qkv.heads.key_dim, Some("attn_k_norm.weight"))?;
        Ok(Qkv { q, k, ..qkv })
    }

    /// Applies the rope to the queries and to the keys.
    pub(crate) fn rope_qk(&mut self, qkv: Qkv, rope: Rope) -> Result<Qkv> {
        if qkv.heads.key_dim != rope.head_dim {
            return Err(unsupported("a model whose layers differ in the length of their heads"));
        }
        let q = self.apply_rope(qkv.q, rope)?;
        let k = self.apply_rope(qkv.k, rope)?;
        Ok(Qkv { q, k, ..qkv })
    }

    pub(crate) fn apply_rope(&mut self, x: Value, rope: Rope) -> Result<Value> {
        self.elementwise(op::Rope::new(rope.head_dim, rope.pairing), x, rope.angles)
    }
}
