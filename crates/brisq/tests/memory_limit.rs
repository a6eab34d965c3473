//! A model that is larger than its memory limit. The tests measure the whole process, and share its ledger, so they
//! are a program of their own and take turns.
#![cfg(all(target_os = "linux", feature = "cpu"))]

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hasher};
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use brisq::{ErrorKind, Input, LoadOptions, MemoryEstimate, Model, Prompt, Remedy, Request, SharedModel, Speculation};
use brisq_formats::Tensor;
use tempfile::NamedTempFile;

const MIB: u64 = 1 << 20;
const EXPERTS: usize = 32;
const HIDDEN: usize = 4096;
const VOCABULARY: usize = 70_000;

/// The reference model with experts, grown to 192 MiB of those, and to an embedding and an output of 17 MiB each.
struct LargeModel {
    file: NamedTempFile,
    _turn: MutexGuard<'static, ()>,
}

impl LargeModel {
    fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let small = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata/models/qwen3moe.gguf");
        let mut source = brisq_formats::open_gguf(&small).unwrap();
        source.metadata.set("qwen3moe.expert_count", EXPERTS as u32);
        source.metadata.set("qwen3moe.expert_feed_forward_length", HIDDEN as u32);
        for (name, tensor) in source.clone().tensors() {
            let dims: &[usize] = match name.split('.').nth_back(1).unwrap() {
                "ffn_gate_exps" | "ffn_up_exps" => &[128, HIDDEN, EXPERTS],
                "ffn_down_exps" => &[HIDDEN, 128, EXPERTS],
                "ffn_gate_inp" => &[128, EXPERTS],
                "token_embd" | "output" => &[128, VOCABULARY],
                _ => continue,
            };
            source.insert(name, repeated(tensor, dims));
        }
        let file = NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        brisq_formats::write_gguf(&source, file.path(), |_| ControlFlow::Continue(())).unwrap();
        Self { file, _turn: turn }
    }

    fn estimate(&self, limit: Option<u64>) -> MemoryEstimate {
        MemoryEstimate::of(self.file.path(), &options(limit)).unwrap()
    }

    fn load(&self, limit: Option<u64>) -> brisq::Result<Model> {
        Model::load_with(self.file.path(), &options(limit))
    }
}

/// Repeats all but four bytes of a tensor, so that neighbouring rows and experts differ.
fn repeated(tensor: &Tensor, dims: &[usize]) -> Tensor {
    let period = tensor.data().unwrap()[4..].to_vec();
    let len = tensor.dtype().bytes_for(dims.iter().product()).unwrap();
    let produce = move || Ok(tensor_ir::Bytes::from(period.repeat(len.div_ceil(period.len()))).slice(0..len));
    Tensor::lazy(tensor.dtype(), dims, produce).unwrap()
}

fn options(limit: Option<u64>) -> LoadOptions {
    let mut options = LoadOptions::default();
    options.device = Some("cpu".into());
    options.threads = Some(2);
    options.context = Some(256);
    options.batch = Some(64);
    options.memory_limit = limit;
    options
}

fn status_bytes(field: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() * 1024
}

fn reset_peak() {
    fs::write("/proc/self/clear_refs", "5").unwrap();
}

/// A hash of the logits after a prompt, and after each of a few single tokens.
fn logits(model: &mut Model) -> brisq::Result<u64> {
    let tokens = Vec::from_iter((0..160).map(|index| (index * 7919 % VOCABULARY) as u32));
    let (prompt, singles) = tokens.split_at(150);
    let mut hasher = DefaultHasher::new();
    let mut evaluator = model.evaluator()?;
    for part in std::iter::once(prompt).chain(singles.chunks(1)) {
        evaluator.evaluate(&[Input::new(0, part).with_last_logits()], |_, _, row| {
            assert!(row[0].is_finite());
            row.iter().for_each(|logit| hasher.write_u32(logit.to_bits()));
        })?;
    }
    Ok(hasher.finish())
}

#[test]
fn a_limit_holds_and_changes_no_bit() {
    let large = LargeModel::new();
    let mut unmapped = options(None);
    unmapped.mmap = false;
    let expected = logits(&mut Model::load_with(large.file.path(), &unmapped).unwrap()).unwrap();
    assert_eq!(logits(&mut large.load(None).unwrap()).unwrap(), expected);

    let whole = large.estimate(None);
    assert_eq!((whole.experts, whole.on_disk), (192 * MIB, 0));
    // The least limit leaves the output in the file too, and the largest leaves only the embedding.
    for limit in [whole.least_limit, whole.least_limit + 100 * MIB, whole.total() + whole.overhead] {
        let estimate = large.estimate(Some(limit));
        assert!(estimate.total() + estimate.overhead <= limit, "{estimate:?}");
        reset_peak();
        let mut model = large.load(Some(limit)).unwrap();
        assert_eq!(logits(&mut model).unwrap(), expected);
        let peak = status_bytes("VmHWM:");
        assert!(peak <= limit, "{} MiB under a limit of {} MiB", peak / MIB, limit / MIB);
    }
}

#[test]
fn a_limit_that_is_too_low_is_refused_with_the_least_and_covers_all_models() {
    let large = LargeModel::new();
    let least = large.estimate(None).least_limit;
    for limit in [0, least - 1] {
        let error = large.load(Some(limit)).unwrap_err();
        assert_eq!((error.kind(), error.remedies()), (ErrorKind::OutOfMemory, &[Remedy::MemoryLimit][..]));
        assert!(error.to_string().contains(&format!("raise it to {} MiB", least.div_ceil(MIB))), "{error}");
    }
    let first = large.load(Some(least + 50 * MIB)).unwrap();
    let error = large.load(Some(least + 50 * MIB)).unwrap_err();
    assert!(error.to_string().contains("unload other models"), "{error}");
    drop(first);

    // Room to run from the file is no reason to stay beside another model, for a caller that could unload that.
    let whole = large.estimate(None);
    let mut roomy = options(Some(whole.total() + whole.overhead + 100 * MIB));
    roomy.refuse_crowding = true;
    let _first = Model::load_with(large.file.path(), &roomy).unwrap();
    assert_eq!(Model::load_with(large.file.path(), &roomy).unwrap_err().kind(), ErrorKind::OutOfMemory);
    large.load(roomy.memory_limit).unwrap();
}

#[test]
fn memory_is_given_back_and_replies_stay_the_same() {
    let large = LargeModel::new();
    let mut preloading = options(None);
    preloading.preload = true;
    let before = status_bytes("RssAnon:");
    let model = SharedModel::new(Model::load_with(large.file.path(), &preloading).unwrap()).unwrap();
    let mut request = Request::new(Prompt::Tokens((5..105).collect()));
    request.max_tokens = Some(40);
    request.sampling.seed = Some(1);
    request.sampling.top_k = Some(4);
    request.sampling.ignore_eos = true;
    let events = |stream: brisq::SharedStream| {
        let is_token = |event: &brisq::Event| matches!(event, brisq::Event::Token(..));
        format!("{:?}", Vec::from_iter(stream.map(Result::unwrap).filter(is_token)))
    };
    assert!(status_bytes("RssAnon:") > before + 192 * MIB);
    let expected = events(model.generate(&request).unwrap());

    model.release_memory().unwrap();
    assert!(status_bytes("RssAnon:") < before + 48 * MIB);
    let stream = model.generate(&request).unwrap();
    for _ in 0..4 {
        model.release_memory().unwrap();
    }
    assert_eq!(events(stream), expected);
}

#[test]
fn a_file_that_is_cut_short_gives_an_error() {
    let large = LargeModel::new();
    let mut model = large.load(Some(large.estimate(None).least_limit + 50 * MIB)).unwrap();
    logits(&mut model).unwrap();
    File::options().write(true).open(large.file.path()).unwrap().set_len(100 * MIB).unwrap();
    for _ in 0..2 {
        let error = logits(&mut model).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ModelChanged, "{error}");
    }
}

#[test]
fn the_least_limit_covers_a_draft_model_and_the_prompt_cache() {
    let large = LargeModel::new();
    let folder = tempfile::tempdir().unwrap();
    let mut options = options(None);
    let estimate = |options: &LoadOptions| MemoryEstimate::of(large.file.path(), options).unwrap();
    let plain = estimate(&options);
    options.cache_dir = Some(folder.path().into());
    assert_eq!(estimate(&options).least_limit, plain.least_limit + 32 * MIB);
    options.speculation = Speculation::Draft(large.file.path().into());
    let both = estimate(&options);
    assert_eq!([both.weights, both.cache], [2 * plain.weights, 2 * plain.cache]);

    options.memory_limit = Some(both.least_limit - 1);
    assert_eq!(Model::load_with(large.file.path(), &options).unwrap_err().kind(), ErrorKind::OutOfMemory);
    options.memory_limit = Some(both.least_limit);
    reset_peak();
    let mut model = Model::load_with(large.file.path(), &options).unwrap();
    let mut request = Request::new(Prompt::Tokens((5..105).collect()));
    request.max_tokens = Some(4);
    request.sampling.ignore_eos = true;
    assert!(model.generate_all(&[request]).remove(0).unwrap().usage.drafted_tokens > 0);
    assert!(status_bytes("VmHWM:") <= both.least_limit);
}
