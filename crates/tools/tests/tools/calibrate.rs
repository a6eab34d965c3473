//! Calibrated models against the float ones that they came from, and against plain rounding.

use std::ops::ControlFlow;
use std::path::Path;

use brisq_formats::Source;
use brisq_tools::{
    CalibrateOptions, Error, Event, FileType, QuantizeOptions, calibrate, calibrated_types, calibrated_types_with,
    quantize,
};
use tensor_ir::DType::{self, *};

use crate::lora::{logits_of_tokens, saved};
use crate::{folders, model, run, tensor, testdata, values};

fn open(name: &str) -> Source {
    brisq_models::open(testdata(name)).unwrap()
}

/// Seeded letters, since the models' weights are random too.
pub(crate) fn options() -> CalibrateOptions {
    let letters = std::iter::successors(Some(1_u32), |state| Some(state.wrapping_mul(1_664_525) ^ 1_013_904_223));
    let mut options = CalibrateOptions::default();
    options.text = Some(letters.map(|state| char::from(32 + (state >> 16) as u8 % 95)).take(3000).collect());
    options.tokens = 1024;
    options
}

fn calibrated(source: &Source, file_type: FileType, options: &CalibrateOptions) -> Result<Source, String> {
    let plain = QuantizeOptions::default();
    Ok(run(|output, on_event| calibrate(source, output, file_type, &plain, options, on_event))?.model)
}

fn plain(source: &Source, file_type: FileType) -> Source {
    run(|output, on_event| quantize(source, output, file_type, &QuantizeOptions::default(), on_event)).unwrap().model
}

/// The squared error of `model`'s logits, over enough tokens that no one choice of experts decides it.
fn error(model: &Source, float: &Source) -> f32 {
    let folder = tempfile::tempdir().unwrap();
    let logits = |path: &Path| logits_of_tokens(path, &[], 240);
    let actual = logits(&saved(model, folder.path(), "model.gguf"));
    actual.iter().zip(logits(float.path())).map(|(a, b)| (a - b).powi(2)).sum()
}

#[track_caller]
fn assert_beats_plain_rounding(name: &str, file_type: FileType, options: &CalibrateOptions) -> Source {
    let source = open(name);
    let result = calibrated(&source, file_type, options).unwrap();
    let ours = error(&result, &source);
    let plain = error(&plain(&source, file_type), &source);
    assert!(ours < plain, "{name} in {file_type}: {ours} against {plain}");
    result
}

#[test]
fn every_kind_of_layer_gains() {
    let in_floats = folders().into_iter().filter(|name| !name.ends_with("-quantized"));
    for name in &Vec::from_iter(in_floats.chain(["qwen35.hadamard.gguf".into()])) {
        assert_beats_plain_rounding(name, FileType::Q4_0, &options());
    }
}

#[test]
fn every_kind_of_type_gains() {
    for file_type in [FileType::Q1_0, FileType::PTQ1_0, FileType::Q2_0, FileType::Q3_K_S] {
        assert_beats_plain_rounding("qwen3", file_type, &options());
    }
}

#[test]
fn only_a_rotation_that_is_asked_for_needs_the_readers_help() {
    for name in ["llama", "gemma3"] {
        for rotate in [None, Some(false), Some(true)] {
            let mut options = options();
            options.rotate = rotate;
            let result = assert_beats_plain_rounding(name, FileType::Q2_0, &options);
            let has = |key| result.metadata.contains(key);
            assert_eq!(has("prism.hadamard.version"), rotate == Some(true), "{name} {rotate:?}");
            assert_eq!(has("brisq.calibration.folded"), rotate.is_none(), "{name} {rotate:?}");
        }
    }
}

#[test]
fn a_dry_run_lists_every_tensor_and_bounds_the_size() {
    let source = open("qwen3");
    let result = calibrated(&source, FileType::Q2_0, &options()).unwrap();
    assert!(source.get("output.weight").is_none() && result.get("output.weight").is_some());
    let listed = calibrated_types(&source, FileType::Q2_0, &QuantizeOptions::default()).unwrap();
    assert_eq!(listed.len(), result.tensors().len());
    let mut listed_bytes = 0;
    for ((name, dtype), (written_name, written)) in listed.iter().zip(result.tensors()) {
        assert_eq!(name, written_name);
        assert!(name.starts_with("blk.") || *dtype == written.dtype(), "{name}");
        listed_bytes += dtype.bytes_for(written.value_count()).unwrap();
    }
    assert!(result.tensors().map(|(_, tensor)| tensor.byte_len()).sum::<usize>() <= listed_bytes);
}

#[test]
fn work_of_the_first_version_goes_on_with_the_default_of_its_time() {
    let folder = tempfile::tempdir().unwrap();
    let output = folder.path().join("out.gguf");
    let work = folder.path().join("out.gguf.resume");
    let write = |rotate| {
        let mut options = options();
        options.rotate = rotate;
        options.adds_own_text = rotate.is_none();
        options.tuning_tokens = rotate.map(|_| 0);
        let source = open("llama.gguf");
        let mut pure = QuantizeOptions::default();
        pure.pure = true;
        calibrate(&source, &output, FileType::Q2_0, &pure, &options, |_| ControlFlow::Continue(()))
            .map(|_| std::fs::read(&output).unwrap())
    };
    let whole = write(Some(true)).unwrap();
    std::fs::create_dir_all(work.join("part-1.gguf")).unwrap();
    write(Some(true)).unwrap_err();
    std::fs::remove_dir(work.join("part-1.gguf")).unwrap();
    assert!(write(None).unwrap_err().to_string().contains("it holds an unfinished calibration"));

    for name in ["state.gguf", "part-0.gguf"] {
        let mut file = brisq_formats::open_gguf(work.join(name)).unwrap();
        file.metadata.set("calibration.version", 1_u32);
        let first_version = saved(&file, folder.path(), name);
        drop(file);
        std::fs::rename(first_version, work.join(name)).unwrap();
    }
    assert!(write(None).unwrap() == whole && !work.exists());
}

#[test]
fn tuning_brings_a_model_nearer_to_the_float_one() {
    for name in ["llama.gguf", "qwen35moe.gguf"] {
        let source = open(name);
        let listed = calibrated_types(&source, FileType::Q2_0, &QuantizeOptions::default()).unwrap();
        let types =
            listed.into_iter().filter(|(name, dtype)| name.starts_with("blk.") && dtype.is_quantized()).collect();
        let vocabulary = brisq_models::describe(&source).unwrap().vocabulary as u32;
        let mut random = fastrand::Rng::with_seed(1);
        let sequences = Vec::from_iter((0..40).map(|_| Vec::from_iter((0..128).map(|_| random.u32(..vocabulary)))));
        // The matrices are rounded on the same sequences both times.
        let [untuned, tuned] = [0, 32].map(|count| {
            let folder = tempfile::tempdir().unwrap();
            let mut options = brisq_calibrate::Options::default();
            options.sequence_len = 128;
            options.tuning_sequences = count;
            let calibration = brisq_calibrate::Calibration::new(&source, &types, &options, folder.path()).unwrap();
            error(&calibration.run(&sequences[..8 + count], 0, |_, _| ControlFlow::Continue(())).unwrap(), &source)
        });
        assert!(tuned < untuned, "{name}: {tuned} against {untuned}");
    }
}

#[test]
fn extra_bits_go_to_the_layer_that_matters_and_not_past_the_users_rules() {
    let mut source = open("llama.gguf");
    // The first layer hardly changes the stream, though the guess gives it extra bits.
    for name in ["blk.0.attn_output.weight", "blk.0.ffn_down.weight"] {
        let matrix = source.tensor(name).unwrap();
        let floats = values(matrix);
        source.insert(name, tensor(F32, matrix.dims(), |at| floats[at] / 100.0));
    }
    let widened_with = |rules: &[(String, DType)]| {
        let mut quantizing = QuantizeOptions::default();
        quantizing.tensor_types = rules.to_vec();
        let done =
            run(|output, on_event| calibrate(&source, output, FileType::Q2_0, &quantizing, &options(), on_event));
        let result = done.unwrap().model;
        let is_widened = |name: &str, dtype: DType| name.starts_with("blk.") && dtype.is_quantized() && dtype != Q2_0;
        let widened = result.tensors().filter(|(name, tensor)| is_widened(name, tensor.dtype()));
        Vec::from_iter(widened.map(|(name, _)| name.to_owned()))
    };
    let widened = widened_with(&[]);
    assert!(!widened.is_empty() && widened.iter().all(|name| name.starts_with("blk.1.")), "{widened:?}");
    assert!(!widened_with(&[(widened[0].clone(), Q2_0)]).contains(&widened[0]));
}

#[test]
fn a_type_that_falls_back_to_a_wider_one_is_not_narrowed_again() {
    let result = calibrated(&open("llama.gguf"), FileType::TQ2_0, &options()).unwrap();
    let queries = ["blk.0.attn_q.weight", "blk.1.attn_q.weight"].map(|name| result.tensor(name).unwrap().dtype());
    assert!(queries.iter().all(|dtype| [Q4_0, Q5_0].contains(dtype)), "{queries:?}");
}

#[test]
fn a_prediction_layer_keeps_four_bits() {
    let shapes: [(&str, &[usize]); 4] = [
        ("token_embd.weight", &[256, 4]),
        ("blk.0.ffn_up.weight", &[256, 32]),
        ("blk.1.ffn_up.weight", &[256, 8]),
        ("blk.1.nextn.eh_proj.weight", &[512, 8]),
    ];
    let mut rotating = CalibrateOptions::default();
    rotating.rotate = Some(true);
    let types = calibrated_types_with(&model(F16, &shapes), FileType::Q2_0, &Default::default(), &rotating).unwrap();
    assert_eq!(Vec::from_iter(types.iter().map(|pair| pair.1)), [Q4_K, Q2_0, Q4_K, Q4_K]);
}

#[test]
fn a_model_writes_its_own_text() {
    let mut options = options();
    options.text = None;
    assert_beats_plain_rounding("llama.gguf", FileType::Q2_0, &options);
}

fn write(output: &Path, seed: u64, threads: usize, mut goes_on: impl FnMut(u64) -> bool) -> Result<Vec<u8>, Error> {
    let mut calibration = options();
    let mut quantizing = QuantizeOptions::default();
    calibration.seed = seed;
    calibration.tuning_tokens = Some(1024);
    quantizing.threads = threads;
    calibrate(&open("llama.gguf"), output, FileType::Q2_0, &quantizing, &calibration, |event| match event {
        Event::Task { done, .. } if !goes_on(done) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    })?;
    Ok(std::fs::read(output).unwrap())
}

#[test]
fn the_seed_alone_decides_the_bytes_even_after_an_interruption() {
    let folder = tempfile::tempdir().unwrap();
    let output = folder.path().join("out.gguf");
    let work = folder.path().join("out.gguf.resume");
    let whole = write(&output, 1, 1, |_| true).unwrap();
    assert_ne!(whole, write(&output, 2, 1, |_| true).unwrap());
    std::fs::remove_file(&output).unwrap();

    // A folder where the second layer's file belongs stops the work there, as a full disk would.
    let interrupt = |seed| {
        std::fs::create_dir_all(work.join("part-1.gguf")).unwrap();
        assert!(write(&output, seed, 2, |_| true).is_err() && !output.exists());
        std::fs::remove_dir(work.join("part-1.gguf")).unwrap();
    };
    let finish = || {
        let mut start = None;
        let bytes = write(&output, 1, 3, |done| *start.get_or_insert(done) <= done).unwrap();
        assert!(bytes == whole && !work.exists());
        std::fs::remove_file(&output).unwrap();
        start.unwrap()
    };
    interrupt(1);
    let refusal = write(&output, 2, 1, |_| true).unwrap_err().to_string();
    assert!(refusal.contains("out.gguf.resume: it holds an unfinished calibration"), "{refusal}");
    assert!(finish() > 0);
    interrupt(1);
    let mut part = std::fs::read(work.join("part-0.gguf")).unwrap();
    part[10_000] ^= 1;
    std::fs::write(work.join("part-0.gguf"), part).unwrap();
    finish();

    assert!(matches!(write(&output, 1, 1, |_| false), Err(Error::Cancelled)) && !output.exists());
}

#[test]
fn ternary_weights_are_kept_exactly() {
    let mut source = open("llama.gguf");
    let matrices = source.tensors().filter(|(_, tensor)| tensor.dims().len() == 2);
    for (name, dims) in Vec::from_iter(matrices.map(|(name, tensor)| (name.to_owned(), tensor.dims().to_vec()))) {
        source.insert(name, tensor(F16, &dims, |at| [0.25, 0.0, -0.25, 0.25, 0.0][at * at % 5]));
    }
    let result = calibrated(&source, FileType::Q2_0, &options()).unwrap();
    assert!(result.tensors().all(|(name, tensor)| values(tensor) == values(source.get(name).unwrap())));
    assert_eq!(result.get("blk.0.ffn_up.weight").unwrap().dtype(), Q2_0);
}

#[test]
fn bad_input_is_named() {
    let mut source = open("llama.gguf");
    let mut short = options();
    short.text = Some("Too short.".into());
    assert!(calibrated(&source, FileType::Q2_0, &short).unwrap_err().contains("needs at least 1024"));

    short.text = None;
    short.adds_own_text = false;
    assert!(calibrated(&source, FileType::Q2_0, &short).unwrap_err().contains("give a text"));

    source.insert(
        "blk.1.ffn_up.weight",
        tensor(F16, &[128, 256], |at| if at == 9000 { f32::NAN } else { (at as f32).sin() }),
    );
    assert!(calibrated(&source, FileType::Q2_0, &options()).unwrap_err().contains("blk.1.ffn_up.weight holds NaN"));
}

#[test]
fn the_engine_refuses_a_type_that_does_not_divide_the_rows() {
    let folder = tempfile::tempdir().unwrap();
    let mut options = brisq_calibrate::Options::default();
    options.sequence_len = 64;
    let types = [("blk.0.attn_q.weight".to_owned(), Q4_K)].into();
    let refusal = brisq_calibrate::Calibration::new(&open("llama.gguf"), &types, &options, folder.path()).err();
    assert!(refusal.unwrap().to_string().contains("blk.0.attn_q.weight has rows of 128 values"));
}

#[test]
fn the_first_reading_of_the_model_can_be_stopped() {
    // Reading on would find this, and fail in another way.
    let mut source = open("llama.gguf");
    source.insert("output_norm.weight", tensor(F32, &[128], |_| f32::NAN));
    let stop = |event: Event<'_>| {
        if matches!(event, Event::Working) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let result = run(|output, _| calibrate(&source, output, FileType::Q4_0, &Default::default(), &options(), stop));
    assert_eq!(result.unwrap_err(), Error::Cancelled.to_string());
}

#[test]
fn the_guess_gives_extra_bits_to_values_and_to_the_outer_layers() {
    let shapes = [("attn_v", [256, 2]), ("ffn_up", [256, 26]), ("ffn_down", [256, 8])];
    let names: Vec<_> =
        (0..6).flat_map(|layer| shapes.map(|(kind, dims)| (format!("blk.{layer}.{kind}.weight"), dims))).collect();
    let mut shapes: Vec<(&str, &[usize])> = names.iter().map(|(name, dims)| (&name[..], &dims[..])).collect();
    shapes.push(("token_embd.weight", &[256, 4]));
    let mut rotating = CalibrateOptions::default();
    rotating.rotate = Some(true);
    let types_with = |options| calibrated_types_with(&model(F16, &shapes), FileType::Q2_0, &options, &rotating);
    let types = types_with(QuantizeOptions::default()).unwrap();
    let of = |kind: &str| -> Vec<DType> {
        types.iter().filter(|(name, _)| name.contains(kind)).map(|pair| pair.1).collect()
    };
    // Seven percent of 216 rows at 2.25 bits pay for 28 rows at 1.1875 more.
    assert_eq!((of("attn_v"), of("ffn_up"), of("token_embd")), (vec![Q3_K; 6], vec![Q2_0; 6], vec![Q4_K]));
    assert_eq!(of("ffn_down"), [Q3_K, Q2_0, Q2_0, Q2_0, Q2_0, Q3_K]);

    let mut options = QuantizeOptions::default();
    options.tensor_types = vec![("token_embd|attn_v".into(), Q8_0)];
    let types = types_with(options).unwrap();
    assert_eq!(types.iter().filter(|(_, dtype)| *dtype == Q8_0).count(), 7);
}

#[test]
fn a_pure_two_bit_file_keeps_its_embedding_tied() {
    let source = open("qwen3");
    let mut options = QuantizeOptions::default();
    let is_untied = |options: &QuantizeOptions, file_type| {
        let types = calibrated_types(&source, file_type, options).unwrap();
        types.iter().any(|(name, _)| name == "output.weight")
    };
    assert!(is_untied(&options, FileType::Q2_0));
    options.pure = true;
    assert!(is_untied(&options, FileType::Q4_0));
    assert!(!is_untied(&options, FileType::Q2_0));
}
