//! `quantize` among the ternary containers.

use brisq_formats::{Source, Tensor};
use tensor_ir::DType::{self, *};

use crate::quantize::{assert_same_tensors, plain, with_options};
use crate::{Written, dtypes, reference, tensor, values};

const CONTAINERS: [DType; 5] = [Q2_0, PQ2_0, PTQ1_0, TQ1_0, TQ2_0];
const FIRST: &str = "blk.0.ffn_up.weight";
const SECOND: &str = "blk.1.ffn_up.weight";

/// More rows than are sampled, and more values than one thread takes at a time.
const DIMS: [usize; 2] = [256, 200];

/// Lies in a row that is not sampled.
const LAST_BLOCK: usize = DIMS[0] * DIMS[1] - 64;

fn ternary_at(index: usize) -> f32 {
    [-1.0, 0.0, 1.0, 1.0, 0.0, -1.0, 1.0][index % 7] * (1 + index / 256) as f32 / 256.0
}

/// The second matrix has each weight of its last 64 changed.
fn model(dtype: DType, change: fn(f32) -> f32) -> Source {
    let changed = |index| if index < LAST_BLOCK { ternary_at(index) } else { change(ternary_at(index)) };
    let mut source = Source::new("input.gguf");
    source.insert(FIRST, tensor(dtype, &DIMS, ternary_at));
    source.insert(SECOND, tensor(dtype, &DIMS, changed));
    source
}

#[track_caller]
fn assert_same_values(actual: &Source, expected: &Source) {
    for (name, expected) in expected.tensors() {
        assert!(values(actual.tensor(name).unwrap()) == values(expected), "{name}");
    }
}

#[track_caller]
fn assert_says(message: &str, words: &[&str]) {
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

#[test]
fn the_reference_files_convert_to_each_other_byte_for_byte() {
    let narrow = reference("qwen3-ternary_0.gguf");
    let dense = reference("qwen3-ternary_0.ptq1_0.gguf");
    for (input, name, expected) in [(&narrow, "PTQ1_0", &dense), (&dense, "Q2_0", &narrow)] {
        let output = plain(input, name).unwrap().model;
        assert_same_tensors(&output, expected);
        for (name, tensor) in expected.tensors() {
            assert!(*output.tensor(name).unwrap().data().unwrap() == *tensor.data().unwrap(), "{name}");
        }
    }
}

#[test]
fn every_container_converts_to_every_other_and_leaves_the_rest_alone() {
    for from in CONTAINERS {
        let mut source = model(from, |_| 0.0);
        source.metadata.set("prism.hadamard.sign_values", vec![1, -1]);
        source.insert("token_embd.weight", tensor(from, &[256, 3], ternary_at));
        source.insert("output.weight", tensor(Q8_0, &[256, 3], |index| index as f32));
        source.insert("blk.0.ssm_alpha.weight", tensor(BF16, &[256, 2], |index| index as f32));
        source.insert("output_norm.weight", tensor(F16, &[256], |index| index as f32));
        for to in CONTAINERS {
            let Written { model, notices } = plain(&source, to.name()).unwrap();
            assert_eq!(dtypes(&model), [to, to, to, Q8_0, BF16, F16]);
            assert_same_values(&model, &source);
            assert_eq!(model.metadata.require::<Vec<i32>>("prism.hadamard.sign_values").unwrap(), [1, -1]);
            assert_eq!(notices.len(), usize::from(from != to));
            assert!(notices.iter().all(|notice| notice.contains("no loss")), "{notices:?}");
        }
        assert_same_tensors(&plain(&source, "COPY").unwrap().model, &source);
    }
}

#[test]
fn ternary_floats_go_into_every_container_exactly() {
    for from in [F32, F16, BF16] {
        let mut source = model(from, |_| 0.0);
        source.insert("token_embd.weight", tensor(from, &[256, 3], ternary_at));
        for to in CONTAINERS {
            let Written { model, notices } = plain(&source, to.name()).unwrap();
            assert_eq!((dtypes(&model), notices), (vec![to; 3], vec![]));
            assert_same_values(&model, &source);
        }
    }
}

#[test]
fn one_block_with_its_own_scale_keeps_its_tensor_in_q2_0() {
    for from in [Q2_0, F16] {
        let source = model(from, |weight| 0.75 * weight);
        for to in [PQ2_0, PTQ1_0, TQ1_0, TQ2_0] {
            let Written { model, notices } = plain(&source, to.name()).unwrap();
            assert_eq!(dtypes(&model), [to, Q2_0]);
            assert_same_values(&model, &source);
            assert_says(&notices[0], &[SECOND, to.name(), "different scales"]);
        }
    }
}

#[test]
fn a_fourth_code_is_rounded_away_only_with_consent() {
    let source = model(Q2_0, |weight| if weight > 0.0 { 2.0 * weight } else { weight });
    assert_same_values(&plain(&source, "PQ2_0").unwrap().model, &source);
    for to in [PTQ1_0, TQ1_0, TQ2_0] {
        assert_says(&plain(&source, to.name()).unwrap_err(), &["input.gguf", SECOND, to.name(), "fourth code"]);
        let Written { model, notices } =
            with_options(&source, to.name(), |options| options.allow_requantize = true).unwrap();
        assert_eq!((dtypes(&model), notices.len()), (vec![to; 2], 1));
        assert_says(&notices[0], &[SECOND, "changes weights", "fourth code"]);
    }
}

#[test]
fn floats_that_are_not_quite_ternary_get_a_notice() {
    let notices = plain(&model(F16, |weight| weight + 0.01), "PTQ1_0").unwrap().notices;
    assert_says(&notices.concat(), &[SECOND, "changes weights"]);
}

#[test]
fn rows_that_are_not_whole_blocks_stay_exact_in_q2_0() {
    for (from, row_len, to) in [(Q2_0, 192, PTQ1_0), (Q2_0, 64, PQ2_0), (PTQ1_0, 384, TQ1_0), (F16, 128, TQ2_0)] {
        let mut source = model(from, |weight| weight);
        source.insert(SECOND, tensor(from, &[row_len, 2], ternary_at));
        let Written { model, notices } = plain(&source, to.name()).unwrap();
        assert_eq!(dtypes(&model), [to, Q2_0]);
        assert_same_values(&model, &source);
        assert_says(&notices[0], &[SECOND, "multiples of"]);
    }
}

#[test]
fn a_damaged_scale_is_reported_by_tensor() {
    let mut source = model(PQ2_0, |weight| weight);
    source.insert(SECOND, Tensor::from_bytes(PQ2_0, &[128, 2], vec![0xFF; 68]).unwrap());
    for name in ["Q2_0", "PTQ1_0"] {
        assert_says(&plain(&source, name).unwrap_err(), &["input.gguf", SECOND, "NaN"]);
    }
}

#[test]
fn a_file_for_llama_cpp_keeps_no_container_that_it_lacks() {
    let mut source = model(PTQ1_0, |weight| weight);
    source.insert("token_embd.weight", tensor(PTQ1_0, &[256, 3], ternary_at));
    let output = with_options(&source, "Q4_0", |options| options.allow_requantize = true).unwrap().model;
    assert_eq!(dtypes(&output), [Q4_0, Q4_0, Q2_0]);
}
