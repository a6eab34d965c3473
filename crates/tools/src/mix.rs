//! Which matrices get more bits than a file's type says. The choices are llama-quantize's, so that a name such as
//! Q4_K_M means a file of the same size from either.

use brisq_formats::{Source, Value, layer_of};
use tensor_ir::DType::{self, *};

use crate::file_type::FileType as File;

/// The parts of the names of the matrices that make attention's values, alone or with others.
const VALUES: &[&str] = &["attn_v.weight", "attn_qkv.weight", "attn_qkv_gate.weight", "attn_kv_b.weight"];

pub(crate) struct Mix<'a> {
    file_type: File,
    has_imatrix: bool,
    layers: usize,
    /// The query heads for each key head. With many, the values' matrix is small and more bits cost little.
    sharing: usize,
    /// Mixtral's, whose attention is a tiny part of it.
    has_eight_experts: bool,
    /// The values' matrices, by layer.
    values: Vec<&'a str>,
}

impl<'a> Mix<'a> {
    pub(crate) fn new(source: &'a Source, file_type: File, has_imatrix: bool) -> Self {
        let mut values: Vec<&str> = source.tensors().map(|(name, _)| name).filter(|name| makes_values(name)).collect();
        values.sort_by_key(|name| layer_of(name));
        let count = |key| first_count(source, key).unwrap_or(0);
        Self {
            file_type,
            has_imatrix,
            layers: count("block_count"),
            sharing: count("attention.head_count").checked_div(count("attention.head_count_kv")).unwrap_or(1),
            has_eight_experts: count("expert_count") == 8,
            values,
        }
    }

    /// The type of a layer's matrix.
    pub(crate) fn dtype(&self, name: &str) -> DType {
        let own = self.file_type.dtype;
        let raised = match name {
            _ if !own.is_quantized() => None,
            _ if self.has_eight_experts && (makes_values(name) || name.contains("attn_k.weight")) => Some(Q8_0),
            _ if makes_values(name) => Some(self.values(name)),
            _ if name.contains("attn_output.weight") => self.attention_output(),
            _ if name.contains("ffn_down") => self.down(layer_of(name).unwrap_or(0)),
            _ => None,
        };
        raised.unwrap_or(own)
    }

    fn values(&self, name: &str) -> DType {
        let place = self.values.iter().position(|&other| other == name).unwrap_or(0);
        let is_small = self.sharing >= 4;
        let dtype = match self.file_type {
            File::Q2_K | File::Q2_K_S if is_small => Q4_K,
            File::Q2_K => Q3_K,
            File::Q3_K_M if place >= 2 => Q4_K,
            File::Q3_K_M | File::Q3_K_L => Q5_K,
            File::IQ4_NL | File::IQ4_XS if is_small => Q5_K,
            File::Q4_K_S if place < 4 => Q5_K,
            File::Q4_K_M | File::Q5_K_M if is_favoured(place, self.values.len()) => Q6_K,
            other => other.dtype,
        };
        let is_70b = self.layers == 80 && self.sharing > 1;
        if is_70b && matches!(dtype, Q3_K | Q4_K) { Q5_K } else { dtype }
    }

    fn attention_output(&self) -> Option<DType> {
        match self.file_type {
            File::Q2_K | File::Q3_K_S | File::Q3_K_M if self.has_eight_experts => Some(Q5_K),
            File::IQ4_NL | File::IQ4_XS | File::Q4_K_S | File::Q4_K_M if self.has_eight_experts => Some(Q5_K),
            _ if self.has_eight_experts => None,
            File::Q2_K => Some(Q3_K),
            File::Q3_K_M => Some(Q4_K),
            File::Q3_K_L => Some(Q5_K),
            _ => None,
        }
    }

    fn down(&self, layer: usize) -> Option<DType> {
        let is_early = layer < self.layers / 8;
        match self.file_type {
            File::Q2_K => Some(Q3_K),
            File::Q2_K_S if is_early => Some(Q4_K),
            File::Q3_K_M if layer >= self.layers / 16 => Some(Q4_K),
            File::Q3_K_M | File::Q3_K_L => Some(Q5_K),
            File::IQ4_NL | File::IQ4_XS if is_early && !self.has_imatrix => Some(Q5_K),
            File::Q4_0 if is_early && self.has_imatrix => Some(Q4_1),
            File::Q5_0 if is_early && self.has_imatrix => Some(Q5_1),
            File::Q4_K_S if is_early => Some(Q5_K),
            File::Q4_K_M | File::Q5_K_M if is_favoured(layer, self.layers) => Some(Q6_K),
            _ => None,
        }
    }
}

/// The first eighth, the last eighth, and every third in between.
fn is_favoured(place: usize, count: usize) -> bool {
    place < count / 8 || place >= 7 * count / 8 || (place - count / 8) % 3 == 2
}

fn makes_values(name: &str) -> bool {
    VALUES.iter().any(|part| name.contains(part))
}

/// A setting of the architecture, or the first layer's if each has its own.
fn first_count(source: &Source, key: &str) -> Option<usize> {
    let metadata = &source.metadata;
    let key = format!("{}.{key}", metadata.get::<&str>("general.architecture").ok()??);
    let count = match metadata.value(&key)? {
        Value::Array(_) => *metadata.get::<Vec<u32>>(&key).ok()??.first()?,
        _ => metadata.get(&key).ok()??,
    };
    Some(count as usize)
}
