//! Rotating a model's weights leaves its logits as they were.

use std::f32::consts::SQRT_2;

use brisq_formats::{Source, Strings};

use crate::harness::{Answer, TOLERANCE, floats, open, tensor, testdata};

const BLOCK: usize = 32;

fn sign(width: usize, column: usize) -> f32 {
    if (column * column + width / BLOCK * column / 3) % 5 < 2 { -1.0 } else { 1.0 }
}

/// Sylvester's definition: `H(2n)` is `[[H(n), H(n)], [H(n), -H(n)]] / √2`.
fn hadamard(values: &mut [f32]) {
    if values.len() > 1 {
        let (left, right) = values.split_at_mut(values.len() / 2);
        hadamard(left);
        hadamard(right);
        for (a, b) in left.iter_mut().zip(right) {
            (*a, *b) = ((*a + *b) / SQRT_2, (*a - *b) / SQRT_2);
        }
    }
}

/// Stores the embedding and all large matrices as `W·D·H`.
pub(crate) fn rotate(mut source: Source, has_signs: bool) -> Source {
    let is_matrix = |(name, tensor): &(&str, &brisq_formats::Tensor)| {
        tensor.dims().len() > 1 && name.ends_with(".weight") && !name.contains("gate_inp")
    };
    let names: Vec<String> = source.tensors().filter(is_matrix).map(|(name, _)| name.to_owned()).collect();
    let mut widths = Vec::new();
    for name in &names {
        let original = source.tensor(name).unwrap();
        let values = floats(original);
        let width = original.row_len();
        let sign = |index: usize| if has_signs { sign(width, index % width) } else { 1.0 };
        let mut values: Vec<f32> = values.iter().enumerate().map(|(index, value)| value * sign(index)).collect();
        values.chunks_mut(BLOCK).for_each(hadamard);
        source.insert(name, tensor(original.dims(), values));
        widths.push(width);
    }
    widths.sort_unstable();
    widths.dedup();

    let is_tied = source.get("output.weight").is_none();
    let (tables, matrices): (Vec<_>, Vec<_>) = names.iter().partition(|name| *name == "token_embd.weight");
    let signs = widths.iter().flat_map(|&width| (0..width).map(move |column| sign(width, column) as i32));
    let metadata = &mut source.metadata;
    metadata.set("prism.hadamard.version", 1 + u32::from(is_tied));
    metadata.set("prism.hadamard.tied_output", is_tied);
    metadata.set("prism.hadamard.block_size", BLOCK);
    metadata.set("prism.hadamard.transform", "normalized-sylvester-walsh-hadamard");
    metadata.set("prism.hadamard.axis", "input-last-dimension");
    metadata.set("prism.hadamard.sign_mode", if has_signs { "explicit" } else { "identity" });
    metadata.set("prism.hadamard.sign_values", signs.collect::<Vec<_>>());
    metadata.set("prism.hadamard.sign_widths", widths.iter().map(|&width| width as i32).collect::<Vec<_>>());
    metadata.set("prism.hadamard.weight_names", matrices.into_iter().collect::<Strings>());
    metadata.set("prism.hadamard.inverse_weight_names", tables.into_iter().collect::<Strings>());
    source
}

#[test]
fn with_a_tied_output_with_experts_and_without_signs() {
    for (name, has_signs) in [("qwen3", true), ("qwen3moe", true), ("llama", false)] {
        let answer = Answer::read(&testdata(&format!("{name}.logits.safetensors")));
        let error = answer.error_of(&rotate(open(name), has_signs), &[]);
        assert!(error < TOLERANCE, "{name} is off by {error}");
    }
}
