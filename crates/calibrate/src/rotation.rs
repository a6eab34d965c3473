//! Signed Hadamard rotation, which spreads outliers evenly over a row. `prism.hadamard.*` keys tell readers of it.

use std::collections::{BTreeMap, BTreeSet};

use brisq_formats::{Metadata, Source, Strings};

const PREFIX: &str = "prism.hadamard.";
const EMBEDDING: &str = "token_embd.weight";
const OUTPUT: &str = "output.weight";

/// Wider blocks gain little, and llama.cpp multiplies by the whole matrix.
const WIDEST_BLOCK: usize = 1024;
const NARROWEST_BLOCK: usize = 16;

/// The matrices of a layer that llama.cpp accepts rotated.
const KINDS: &[&str] = &[
    "attn_q",
    "attn_k",
    "attn_v",
    "attn_qkv",
    "attn_gate",
    "attn_output",
    "ffn_gate",
    "ffn_up",
    "ffn_down",
    "ffn_gate_exps",
    "ffn_up_exps",
    "ffn_down_exps",
    "ffn_gate_up_exps",
    "ffn_gate_shexp",
    "ffn_up_shexp",
    "ffn_down_shexp",
    "ssm_out",
];

#[derive(Debug)]
pub(crate) struct Rotation {
    pub(crate) block: usize,
    signs: BTreeMap<usize, Vec<f32>>,
    names: BTreeSet<String>,
}

impl Rotation {
    /// A rotation for those of `matrices` that can have one, unless the model is rotated already.
    pub(crate) fn choose<'a>(source: &Source, matrices: impl Iterator<Item = &'a str>, seed: u64) -> Option<Self> {
        if source.metadata.contains(&format!("{PREFIX}version")) {
            return None;
        }
        let width = |name: &str| source.get(name).map_or(1, |tensor| tensor.row_len());
        let can_rotate = |name: &&str| {
            let kind = name.strip_suffix(".weight").and_then(|name| name.splitn(3, '.').nth(2));
            let is_known = [EMBEDDING, OUTPUT].contains(name) || kind.is_some_and(|kind| KINDS.contains(&kind));
            is_known && width(name).is_multiple_of(NARROWEST_BLOCK)
        };
        let names: BTreeSet<String> = matrices.filter(can_rotate).map(str::to_owned).collect();
        // Readers refuse a file whose only rotated tensor is the embedding.
        names.iter().find(|&name| name != EMBEDDING)?;
        let widths: BTreeSet<usize> = names.iter().map(|name| width(name)).collect();
        let block = widths.iter().map(|width| 1 << width.trailing_zeros()).fold(WIDEST_BLOCK, usize::min);
        let mut random = fastrand::Rng::with_seed(seed);
        let mut signs = |width| (0..width).map(|_| if random.bool() { 1.0 } else { -1.0 }).collect();
        Some(Self { block, signs: widths.into_iter().map(|width| (width, signs(width))).collect(), names })
    }

    pub(crate) fn covers(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    /// Turns a row `w` of a covered matrix into `w·D·H`.
    pub(crate) fn apply(&self, row: &mut [f32]) {
        let normalizer = (self.block as f32).sqrt().recip();
        let signs = &self.signs[&row.len()];
        row.iter_mut().zip(signs).for_each(|(value, sign)| *value *= sign * normalizer);
        row.chunks_exact_mut(self.block).for_each(butterflies);
    }

    pub(crate) fn describe(&self, metadata: &mut Metadata) {
        let key = |name: &str| format!("{PREFIX}{name}");
        let is_tied = self.covers(EMBEDDING);
        metadata.set(key("version"), if is_tied { 2_u32 } else { 1 });
        metadata.set(key("block_size"), self.block as u32);
        metadata.set(key("transform"), "normalized-sylvester-walsh-hadamard");
        metadata.set(key("axis"), "input-last-dimension");
        metadata.set(key("sign_mode"), "explicit");
        metadata.set(key("sign_widths"), Vec::from_iter(self.signs.keys().map(|&width| width as i32)));
        metadata.set(key("sign_values"), Vec::from_iter(self.signs.values().flatten().map(|&sign| sign as i32)));
        let matrices = self.names.iter().map(String::as_str).filter(|&name| name != EMBEDDING);
        metadata.set(key("weight_names"), Strings::from_iter(matrices));
        if is_tied {
            metadata.set(key("inverse_weight_names"), Strings::from_iter([EMBEDDING]));
            metadata.set(key("tied_output"), true);
        }
    }
}

/// The product with Sylvester's matrix of ±1.
fn butterflies(block: &mut [f32]) {
    for half in (0..block.len().ilog2()).map(|level| 1 << level) {
        for pair in block.chunks_exact_mut(2 * half) {
            let (low, high) = pair.split_at_mut(half);
            low.iter_mut().zip(high).for_each(|(a, b)| (*a, *b) = (*a + *b, *a - *b));
        }
    }
}
