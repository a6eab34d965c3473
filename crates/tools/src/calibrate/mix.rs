//! Where a calibrated model spends a few more bits.

use std::ops::ControlFlow;

use brisq_calibrate::{Choices, Types};
use brisq_formats::{Source, layer_of};
use brisq_models::is_in_prediction_layer;
use tensor_ir::DType;

use crate::choice::{bits, compile, quiet_plan};
use crate::error::Result;
use crate::file_type::FileType;
use crate::low_bit::is_low_bit;
use crate::plan::dividing_type;
use crate::quantize::QuantizeOptions;
use crate::role::Role;

/// How much the layers' matrices may grow.
const GROWTH: f64 = 0.07;

/// The types that a matrix may get in place of a narrower one.
const WIDER_TYPES: [DType; 3] = [DType::Q2_0, DType::Q3_K, DType::Q4_K];

/// The options for `unfolded`, which is `source` or its untied form. An embedding keeps the type that it had while it
/// was tied, or its plain rounding could lose more than calibration gains.
pub(super) fn calibrated_options(
    source: &Source,
    unfolded: &Source,
    file_type: FileType,
    options: &QuantizeOptions,
) -> Result<QuantizeOptions> {
    let mut widened = with_wider_types(unfolded, file_type, options);
    if unfolded.tensors().len() == source.tensors().len() {
        return Ok(widened);
    }
    let tied_options = with_wider_types(source, file_type, options);
    widened.token_embedding_type = type_of(source, file_type, &tied_options, "token_embd.weight")?;

    // Two copies in Q6_K would make a Q4_0 file larger than a plain Q4_K_M one.
    if bits(file_type.dtype) >= bits(DType::Q5_K) {
        return Ok(widened);
    }
    let has_rule = rule_matcher(options)?;
    let chooses_table = options.token_embedding_type.is_some() || has_rule("token_embd.weight");
    if !chooses_table && widened.token_embedding_type == Some(DType::Q6_K) {
        widened.token_embedding_type = Some(DType::Q5_K);
    }
    let chooses_output = options.output_tensor_type.is_some() || has_rule("output.weight");
    if !chooses_output && type_of(unfolded, file_type, &widened, "output.weight")? == Some(DType::Q6_K) {
        widened.output_tensor_type = Some(DType::Q5_K);
    }
    Ok(widened)
}

fn type_of(source: &Source, file_type: FileType, options: &QuantizeOptions, name: &str) -> Result<Option<DType>> {
    let plan = quiet_plan(source, file_type, options, || ControlFlow::Continue(()))?;
    Ok(plan.steps().iter().find(|step| step.name == name).map(|step| step.to))
}

/// Tells whether one of the options' rules names a tensor.
fn rule_matcher(options: &QuantizeOptions) -> Result<impl Fn(&str) -> bool> {
    let patterns = options.tensor_types.iter().map(|(pattern, _)| compile(pattern)).collect::<Result<Vec<_>>>()?;
    Ok(move |name: &str| patterns.iter().any(|pattern| pattern.is_match(name)))
}

/// `options`, with a type for the output matrix and wider types for the matrices whose errors hurt most.
fn with_wider_types(source: &Source, file_type: FileType, options: &QuantizeOptions) -> QuantizeOptions {
    let mut options = QuantizeOptions { imatrix: None, ..options.clone() };
    let target = file_type.dtype;
    if options.pure || !is_low_bit(target) {
        return options;
    }
    let mut give = |name: &str, dtype| options.tensor_types.push(rule(name, dtype));
    for (name, tensor) in source.tensors() {
        // Rounded with feedback, four bits do for the output matrix what six do without.
        if matches!(Role::of(name, tensor, source), Role::Output | Role::TiedEmbedding) {
            give(name, dividing_type(DType::Q4_K, tensor.row_len()));
        }
    }

    let matrices = || source.tensors().filter(|(name, tensor)| Role::of(name, tensor, source) == Role::Matrix);
    let layers = matrices().filter_map(|(name, _)| layer_of(name)).max().unwrap_or(0);
    let mut ranked: Vec<_> =
        matrices().filter_map(|(name, tensor)| Some((rank(name, layers)?, name, tensor))).collect();
    ranked.sort_by_key(|&(rank, ..)| rank);
    let mut spare_bits = GROWTH * bits(target) * matrices().map(|(_, tensor)| tensor.value_count() as f64).sum::<f64>();
    for (_, name, tensor) in ranked {
        let wider = if target == DType::Q1_0 { DType::Q2_0 } else { DType::Q3_K };
        let [usual, wider] = [target, wider].map(|dtype| dividing_type(dtype, tensor.row_len()));
        let cost = (bits(wider) - bits(usual)) * tensor.value_count() as f64;
        if cost <= spare_bits {
            spare_bits -= cost;
            give(name, wider);
        }
    }
    options
}

/// The types that calibration may choose from, for each of the layers' matrices that the user has given none.
pub(super) fn choices(
    source: &Source,
    file_type: FileType,
    options: &QuantizeOptions,
    types: &Types,
) -> Result<Choices> {
    let target = file_type.dtype;
    let mut choices = Choices::new();
    if options.pure || !is_low_bit(target) {
        return Ok(choices);
    }
    let has_rule = rule_matcher(options)?;
    for (name, tensor) in source.tensors() {
        let is_free = types.contains_key(name) && !has_rule(name);
        if is_free && Role::of(name, tensor, source) == Role::Matrix && !is_in_prediction_layer(source, name) {
            let narrowest = dividing_type(target, tensor.row_len());
            let mut ladder = vec![narrowest];
            for dtype in WIDER_TYPES.map(|dtype| dividing_type(dtype, tensor.row_len())) {
                if dtype.is_quantized() && bits(dtype) > bits(narrowest) {
                    ladder.push(dtype);
                }
            }
            choices.insert(name.to_owned(), ladder);
        }
    }
    Ok(choices)
}

/// Prediction layers aren't calibrated, and would guess nothing right if plainly rounded to one or two bits. Their rules
/// follow the user's own, of which there are `user_rules`.
pub(super) fn widen_prediction_layers(
    source: &Source,
    file_type: FileType,
    options: &mut QuantizeOptions,
    user_rules: usize,
) {
    if options.pure || !is_low_bit(file_type.dtype) {
        return;
    }
    for (name, tensor) in source.tensors() {
        if Role::of(name, tensor, source) == Role::Matrix && is_in_prediction_layer(source, name) {
            options.tensor_types.insert(user_rules, rule(name, dividing_type(DType::Q4_K, tensor.row_len())));
        }
    }
}

/// The rule that gives one tensor a type.
fn rule(name: &str, dtype: DType) -> (String, DType) {
    (format!("^{}$", regex_lite::escape(name)), dtype)
}

/// The guess before anything is measured. Attention's values come first, and then the feed-forward outputs, from both
/// ends of the model inwards.
fn rank(name: &str, last_layer: usize) -> Option<usize> {
    let layer = layer_of(name)?;
    if name.contains("attn_v.") {
        Some(0)
    } else {
        name.contains("ffn_down").then(|| 1 + usize::min(2 * layer + 1, 2 * (last_layer - layer)))
    }
}

#[cfg(test)]
mod tests {
    use brisq_formats::Tensor;

    use super::*;

    /// The types of a tied embedding's two copies.
    fn both_copies(file_type: FileType, options: &QuantizeOptions) -> Vec<DType> {
        let table = Tensor::from_f32(&[0.5; 1024]).reshape(&[256, 4]).unwrap();
        let mut tied = Source::new("");
        tied.insert("token_embd.weight", table.clone());
        let mut untied = tied.clone();
        untied.insert("output.weight", table);
        let widened = calibrated_options(&tied, &untied, file_type, options).unwrap();
        let types = crate::choice::tensor_types(&untied, file_type, &widened).unwrap();
        types.into_iter().map(|(_, dtype)| dtype).collect()
    }

    #[test]
    fn an_embedding_that_is_stored_twice_gets_five_bits_in_a_four_bit_file() {
        let mut options = QuantizeOptions::default();
        assert_eq!(both_copies(FileType::Q4_0, &options), [DType::Q5_K; 2]);
        assert_eq!(both_copies(FileType::Q5_0, &options), [DType::Q6_K; 2]);
        assert_eq!(both_copies(FileType::Q2_0, &options), [DType::Q4_K; 2]);

        options.token_embedding_type = Some(DType::Q4_K);
        assert_eq!(both_copies(FileType::Q4_0, &options), [DType::Q4_K, DType::Q5_K]);
        options.token_embedding_type = None;
        options.tensor_types = vec![("^output.weight".into(), DType::Q8_0)];
        assert_eq!(both_copies(FileType::Q4_0, &options), [DType::Q5_K, DType::Q8_0]);
    }
}
