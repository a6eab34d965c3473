//! Models with folded rotations, or with centred weights, against the originals: alone and with adapters.

use std::ops::ControlFlow;
use std::path::Path;

use brisq::{Adapter, LoadOptions, Model};
use brisq_calibrate::Folding;
use brisq_formats::{Source, Strings, Tensor};
use brisq_models::{CalibrationRecord, GraphOptions, Runs};
use brisq_tools::{ControlOptions, FileType, Method, QuantizeOptions, calibrate, control_vector, export_lora};
use tensor_ir::DType::*;

use crate::lora::{logits_with, lora, saved};
use crate::{run, tensor, testdata, values};

/// The cache rounds values to F16, and rotated values round differently. Merged matrices are F16 too.
const TOLERANCE: f32 = 0.004;

fn open(name: &str) -> Source {
    brisq_models::open(testdata(name)).unwrap()
}

fn folded(source: &Source) -> Source {
    Folding::find(source, 5, true).unwrap().unwrap().folded().unwrap()
}

fn record(source: &Source) -> CalibrationRecord {
    CalibrationRecord::read(source).unwrap().unwrap()
}

fn logits(source: &Source, adapters: &[Adapter]) -> Vec<f32> {
    let folder = tempfile::tempdir().unwrap();
    logits_with(&saved(source, folder.path(), "model.gguf"), adapters.to_vec(), 16)
}

fn distance(actual: &[f32], expected: &[f32]) -> f32 {
    let squares = actual.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum::<f32>();
    (squares / expected.iter().map(|value| value * value).sum::<f32>()).sqrt()
}

#[test]
fn folding_alone_keeps_the_logits_of_every_model() {
    let entries = testdata("").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let models = entries.filter(|path| path.is_dir() || path.extension().is_some_and(|end| end == "gguf"));
    let mut with_stream = Vec::new();
    let mut with_heads = Vec::new();
    for path in models {
        let name = path.file_name().unwrap().to_str().unwrap().to_owned();
        let source = open(&name);
        let Some(folding) = Folding::find(&source, 5, true).unwrap() else { continue };
        let folded = folding.folded().unwrap();
        let error = distance(&logits(&folded, &[]), &logits_with(&path, Vec::new(), 16));
        assert!(error < TOLERANCE, "{name} is off by {error}");
        let folds = record(&folded).folds;
        for tensor in folds.keys() {
            assert_ne!(values(folded.tensor(tensor).unwrap()), values(folding.unfolded().tensor(tensor).unwrap()));
        }
        if folds.iter().any(|(tensor, fold)| tensor.ends_with("attn_output.weight") && fold.columns.count > 0) {
            with_heads.push(name.clone());
        }
        if folding.rotates_stream() {
            with_stream.push(name);
        } else {
            assert_eq!(folded.tensors().len(), source.tensors().len(), "{name} was untied for nothing");
        }
    }
    let missing = |names: &'static str, found: &[String]| -> Vec<&str> {
        names.split_whitespace().filter(|name| !found.iter().any(|found| found == name)).collect()
    };
    let streams = "deepseek2 glm4moe gpt-oss granite granitehybrid lfm2 lfm2moe llama maple nemotron-h phi3 qwen2 \
                   qwen3 qwen3moe qwen3next smollm3";
    let heads = "gemma2 gemma3 gemma4 gpt2 gpt-oss llama olmo3 phi3 qwen2 qwen3";
    let missing = [missing(streams, &with_stream), missing(heads, &with_heads)];
    assert!(missing.iter().all(Vec::is_empty), "these lack their folds: {missing:?}");
}

#[test]
fn a_rotation_of_any_width_keeps_lengths_and_spreads_an_outlier() {
    for width in [1, 2, 3, 80, 128, 576] {
        for outlier in [0, width / 2, width - 1] {
            let mut vector = vec![0.0; width];
            vector[outlier] = 1.0;
            Runs { start: 0, count: 1, width }.rotate(9, &mut vector, 0..width, 1);
            assert!((vector.iter().map(|value| value * value).sum::<f32>() - 1.0).abs() < 1e-5, "{width}");
            assert!(vector.iter().all(|value| value.abs() < 5.0 / (width as f32).sqrt()), "{width}");
        }
    }
}

#[test]
fn a_seed_always_names_the_same_rotation() {
    // From seed zero, SplitMix64's numbers start with e2, 6e, 06 and f8. So the signs are -, +, + and -.
    let mut vector = [1.0, 2.0, 4.0, 8.0];
    Runs { start: 0, count: 1, width: 4 }.rotate(0, &mut vector, 0..4, 1);
    assert_eq!(vector, [-1.5, 4.5, 2.5, -7.5]);
}

#[test]
fn the_stream_is_left_to_a_projector_or_a_prediction_layer() {
    let mut source = open("llama.gguf");
    let mut options = GraphOptions::default();
    options.images = true;
    let refusal = brisq_models::build(&folded(&source), &options).unwrap_err().to_string();
    assert!(refusal.contains("no projector fits"), "{refusal}");

    source.metadata.set("tokenizer.ggml.tokens", Strings::from_iter(["a", "<image>"]));
    assert!(brisq_models::build(&folded(&source), &options).is_ok());
    assert!(!Folding::find(&open("qwen35"), 0, true).unwrap().is_some_and(|folding| folding.rotates_stream()));

    let mut predicting = open("llama.gguf");
    predicting.metadata.set("llama.block_count", 3_u32);
    predicting.metadata.set("llama.nextn_predict_layers", 1_u32);
    predicting.insert("blk.2.nextn.hnorm.weight", tensor(F32, &[128], |_| 1.0));
    assert!(!record(&folded(&predicting)).rotates_stream());
}

/// A LoRA for `original` must have the same effect on `changed`, at run time and merged.
#[track_caller]
fn assert_heeds(original: &Source, changed: &Source, names: &str) {
    let folder = tempfile::tempdir().unwrap();
    let path = saved(&lora(original, names), folder.path(), "lora.gguf");
    let adapters = [Adapter::lora(&path, 1.0).unwrap()];
    let expected = logits(original, &adapters);
    let merged = run(|output, on_event| export_lora(changed, &[(path, 1.0)], output, 1, on_event)).unwrap().model;
    let errors = [logits(changed, &adapters), logits(&merged, &[])].map(|actual| distance(&actual, &expected));
    assert!(errors.iter().all(|&error| error < TOLERANCE), "{names}: off by {errors:?}");

    let mut unrecorded = changed.clone();
    unrecorded.metadata.remove("brisq.calibration.version");
    assert!(distance(&logits(&unrecorded, &adapters), &expected) > 5.0 * TOLERANCE, "{names} needs no record");
}

#[test]
fn a_lora_follows_the_folds() {
    let phi3 = open("phi3");
    let value_rows = (phi3.tensor("blk.0.attn_qkv.weight").unwrap().dims()[1] - 128) / 2;
    let fused = format!("blk.0.attn_v:{value_rows} blk.0.attn_k:{value_rows} blk.1.attn_qkv");
    let cases = [
        (open("qwen3"), "token_embd output blk.0.attn_q blk.0.attn_v blk.1.attn_output blk.1.ffn_down"),
        (open("qwen3moe"), "blk.0.ffn_up_exps blk.1.ffn_down_exps"),
        (open("gemma3"), "blk.0.attn_v blk.1.attn_output"),
        (phi3, &fused[..]),
    ];
    for (original, names) in cases {
        assert_heeds(&original, &folded(&original), names);
    }
}

fn calibrated_with_rotation(source: &Source, pure: bool) -> Source {
    let mut calibration = crate::calibrate::options();
    calibration.rotate = Some(true);
    // Tuned norms would fit the rounded matrices, and not the float ones.
    calibration.tuning_tokens = Some(0);
    let mut options = QuantizeOptions::default();
    options.pure = pure;
    run(|output, on_event| calibrate(source, output, FileType::Q2_0, &options, &calibration, on_event)).unwrap().model
}

#[test]
fn a_lora_follows_the_centring() {
    let original = open("llama.gguf");
    let calibrated = calibrated_with_rotation(&original, true);
    let record = record(&calibrated);

    // Rounding would drown the effect. So this model has the file's norms, and the float matrices as the record has them.
    let mut centred = original.clone();
    record.describe_in(&mut centred.metadata);
    for (name, stored) in calibrated.tensors() {
        if name.contains("norm") {
            centred.insert(name, stored.clone());
            continue;
        }
        let floats = values(original.tensor(name).unwrap());
        let has_columns = record.centred_columns.iter().any(|listed| listed == name);
        let has_rows = record.centred_rows.iter().any(|listed| listed == name);
        let value_at = |at: usize| {
            let column_factor = if has_columns && at.is_multiple_of(64) { 4.0 } else { 1.0 };
            let row_factor = if has_rows && (at / stored.row_len()).is_multiple_of(64) { 0.25 } else { 1.0 };
            floats[at] * column_factor * row_factor
        };
        centred.insert(name, tensor(F32, stored.dims(), value_at));
    }
    assert_eq!(record.centred_rows, ["blk.0.ffn_up.weight", "blk.1.ffn_up.weight"]);
    assert_heeds(&original, &centred, "blk.0.attn_q blk.0.attn_v blk.0.ffn_up blk.1.ffn_gate blk.1.ffn_down");
}

fn load_with_lora(model: &Source, names: &str) -> Result<(), String> {
    let folder = tempfile::tempdir().unwrap();
    let path = saved(&lora(model, names), folder.path(), "lora.gguf");
    let mut options = LoadOptions::default();
    options.device = Some("cpu".into());
    options.adapters = vec![Adapter::lora(&path, 1.0).unwrap()];
    let loaded = Model::load_with(saved(model, folder.path(), "model.gguf"), &options).map(drop);
    let merged = run(|output, on_event| export_lora(model, &[(path, 1.0)], output, 1, on_event));
    assert_eq!(loaded.is_ok(), merged.is_ok());
    loaded.map_err(|error| error.to_string())
}

#[test]
fn a_lora_is_refused_where_a_file_without_a_record_may_be_centred() {
    let mut model = calibrated_with_rotation(&open("llama.gguf"), false);
    load_with_lora(&model, "blk.0.ffn_up").unwrap();
    model.metadata.remove("brisq.calibration.version");
    let refusal = load_with_lora(&model, "blk.0.ffn_up").unwrap_err();
    assert!(refusal.contains("lora.gguf") && refusal.contains("without recording how"), "{refusal}");
    load_with_lora(&model, "blk.0.attn_output").unwrap();

    // Other types would hide the signs, so the suspicion is written down.
    let mut options = brisq_tools::QuantizeOptions::default();
    options.allow_requantize = true;
    let wider = run(|output, on_event| brisq_tools::quantize(&model, output, FileType::Q8_0, &options, on_event));
    assert!(load_with_lora(&wider.unwrap().model, "blk.0.ffn_up").unwrap_err().contains("without recording how"));

    // A model that was trained with ternary, rotated weights has no record either.
    for (name, stored) in model.clone().tensors().filter(|(_, stored)| stored.dtype() == Q2_0) {
        model.insert(name, tensor(Q2_0, stored.dims(), |at| [0.25, 0.0, -0.25][at % 3]));
    }
    load_with_lora(&model, "blk.0.ffn_up").unwrap();
}

#[test]
fn a_record_that_cannot_be_read_stops_only_adapters() {
    let whole = folded(&open("llama.gguf"));
    let mut later = whole.clone();
    later.metadata.set("brisq.calibration.version", 2_u32);
    let mut damaged = whole.clone();
    let count = whole.metadata.require::<Vec<u32>>("brisq.calibration.folds").unwrap().len();
    damaged.metadata.set("brisq.calibration.folds", vec![u32::MAX; count]);
    for (model, cause) in [(later, "version 2 is not supported"), (damaged, "folds doesn't fit")] {
        assert!(brisq_models::describe(&model).is_ok());
        let refusal = load_with_lora(&model, "blk.0.attn_q").unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn control_vectors_pass_between_a_folded_model_and_its_original() {
    let folder = tempfile::tempdir().unwrap();
    let original = open("llama.gguf");
    let folded = folded(&original);
    let make = |model: &Path, name: &str| {
        let mut options = ControlOptions::default();
        options.method = Method::Mean;
        let pairs = [("Good".to_owned(), "Evil".to_owned())];
        let output = folder.path().join(name);
        control_vector(model, &pairs, &output, &options, |_| ControlFlow::Continue(())).unwrap();
        output
    };
    let paths = [make(original.path(), "a.gguf"), make(&saved(&folded, folder.path(), "folded.gguf"), "b.gguf")];
    let [of_original, of_folded] = paths.each_ref().map(|path| {
        let direction: Tensor = brisq_formats::open_gguf(path).unwrap().tensor("direction.1").unwrap().clone();
        values(&direction)
    });
    assert!(distance(&of_folded, &of_original) < TOLERANCE);

    let adapters = [Adapter::control_vector(&paths[0], 8.0, 0..=9).unwrap()];
    let expected = logits(&original, &adapters);
    assert!(distance(&logits(&folded, &adapters), &expected) < TOLERANCE);
    assert!(distance(&logits(&folded, &[]), &expected) > 5.0 * TOLERANCE);
}
