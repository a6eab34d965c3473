//! Backends, memory and options at load.

use brisq::{
    Backends, EmbedOptions, Embedder, ErrorKind, LoadOptions, MemoryEstimate, Model, Plugin, Prompt, Result, Tokenizer,
};
use brisq_conformance::Interpreter;

use crate::device::{PLENTY, TestDevice};
use crate::support::*;

/// Options for a device with `FREE` bytes.
fn on_device<const FREE: u64>() -> LoadOptions {
    options(|options| {
        options.device = Some("TEST0".into());
        options.plugins = vec![Plugin::linked::<TestDevice<FREE>>()];
    })
}

/// The reference llama, on such a device.
fn load_on<const FREE: u64>(backend_options: &[(&str, &str)], context: Option<usize>) -> Result<Model> {
    let mut options = on_device::<FREE>();
    options.backend_options = backend_options.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    options.context = context;
    Model::load_with(path("llama.gguf"), &options)
}

#[test]
fn the_defaults_are_the_models_context_and_the_devices_batch() {
    let model = load_on::<PLENTY>(&[], None).unwrap();
    assert_eq!((model.context(), model.batch(), model.device().to_string()), (512, 48, "test0".into()));
    // A server moves its model to a thread.
    assert_eq!(std::thread::spawn(move || model.vocab_size()).join().unwrap(), 320);
}

#[test]
fn the_estimate_counts_weights_and_cache() {
    let estimate = |context| {
        let options = options(|options| (options.context, options.batch) = (context, Some(48)));
        MemoryEstimate::of(path("llama.gguf"), &options).unwrap()
    };
    let config: serde_json::Value = serde_json::from_slice(&std::fs::read(path("llama/config.json")).unwrap()).unwrap();
    let per_token: u64 = ["num_hidden_layers", "num_key_value_heads", "head_dim"]
        .map(|key| config[key].as_u64().unwrap())
        .iter()
        .product();
    let full = estimate(None);
    let huge = estimate(Some(1 << 30));
    assert_eq!((full.context, huge.cache - full.cache), (512, ((1 << 30) - 512) * per_token * 4));
    let file = path("llama.gguf").metadata().unwrap().len();
    assert!((file - 16_000..file).contains(&full.weights) && full.working > 0, "{full:?}");
}

#[test]
fn a_context_that_cannot_fit_is_refused_with_the_numbers() {
    for context in [1 << 30, usize::MAX] {
        let error = load_on::<PLENTY>(&[], Some(context)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        let message = error.to_string();
        assert!(["llama.gguf", &context.to_string(), "4.0 GiB"].iter().all(|part| message.contains(part)), "{message}");
    }
}

#[test]
fn little_memory_means_mapped_weights_and_a_shorter_context() {
    let mapped = [("expect-repack", "false")];
    assert!((256..512).contains(&load_on::<TIGHT>(&mapped, None).unwrap().context()));
    assert_eq!(load_on::<TIGHT>(&mapped, Some(512)).unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert_eq!(load_on::<1000>(&mapped, None).unwrap_err().kind(), ErrorKind::OutOfMemory);
}

#[test]
fn weights_that_may_not_be_mapped_must_fit() {
    let mut options = on_device::<{ TIGHT + 1 }>();
    options.mmap = false;
    let error = Model::load_with(path("llama.gguf"), &options).unwrap_err();
    assert!(error.kind() == ErrorKind::OutOfMemory && error.to_string().contains("stay mapped"), "{error}");
}

#[test]
fn a_text_is_never_cut_to_what_fits_in_memory() {
    let mut options = on_device::<1_450_000>();
    options.backend_options = vec![("expect-repack".into(), "false".into())];
    let mut embedder = Embedder::load_with(path("llama.gguf"), &options).unwrap();
    let mut truncating = EmbedOptions::default();
    truncating.truncate = true;
    let error = embedder.embed_tokens(&[[5; 512]], &truncating).unwrap_err();
    assert!(error.kind() == ErrorKind::ContextExceeded && error.to_string().contains("free memory"), "{error}");
}

/// Less than the reference llama's weights.
const TIGHT: u64 = 450_000;

#[test]
fn an_unsupported_op_is_refused_by_name() {
    let message = load_on::<PLENTY>(&[("refuse", "Norm")], None).unwrap_err().to_string();
    assert!(["llama.gguf", "Norm", "F32", "test device bench"].iter().all(|part| message.contains(part)), "{message}");
}

#[test]
fn a_failed_run_ends_its_requests_and_leaves_nothing_behind() {
    let mut model = load_on::<PLENTY>(&[("fail", "3")], None).unwrap();
    let requests = ["A", "B"].map(|text| request(Prompt::Text(text.into()), 5, 0));
    assert!(model.generate_all(&requests).iter().all(|reply| reply.as_ref().unwrap_err().kind() == ErrorKind::Device));
    assert_eq!(model.status().cache_bytes, 0);
    assert_eq!(reply(&mut model, &requests[0]).tokens.len(), 5);
}

#[test]
fn a_failed_evaluation_leaves_no_recurrent_state_behind() {
    let mut model = load("qwen35", |options| {
        options.device = Some("test".into());
        options.plugins = vec![Plugin::linked::<TestDevice<PLENTY>>()];
        options.backend_options = vec![("fail".into(), "1".into())];
    });
    let mut evaluator = model.evaluator().unwrap();
    let mut logits = |sequence| {
        let input = brisq::Input::new(sequence, &[5, 6]).with_last_logits();
        let mut row = Vec::new();
        evaluator.evaluate(&[input], |_, _, logits| row = logits.to_vec()).map(|()| row)
    };
    assert_eq!(logits(0).unwrap_err().kind(), ErrorKind::Device);
    assert_eq!(logits(0).unwrap(), logits(1).unwrap());
}

#[test]
fn a_software_device_runs_only_when_it_is_named() {
    let mut options = LoadOptions::default();
    options.plugins = vec![Plugin::linked::<Interpreter>()];
    match Model::load_with(path("llama"), &options) {
        Ok(model) => assert_ne!(model.device().backend, "interpreter"),
        Err(error) => assert!(!cfg!(feature = "cpu") && error.to_string().contains("BRISQ_BACKEND_DIR"), "{error}"),
    }
    options.device = Some("interpreter".into());
    assert_eq!(Model::load_with(path("llama"), &options).unwrap().device().backend, "interpreter");
    for absent in ["interpreter1", "interpreter,abacus"] {
        options.device = Some(absent.into());
        assert!(Model::load_with(path("llama"), &options).unwrap_err().to_string().contains("interpreter0"));
    }
}

#[test]
fn what_is_no_plugin_is_skipped_with_its_path() {
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("any name.so");
    let absent = folder.path().join("absent");
    std::fs::write(&library, "text").unwrap();
    std::fs::write(folder.path().join("notes.txt"), "text").unwrap();
    for (given, path) in [(folder.path(), &library), (&absent, &absent)] {
        let (_, mut skipped) = Backends::discover(Some(given)).devices();
        skipped.retain(|skipped| skipped.path.as_ref().is_some_and(|path| path.starts_with(&folder)));
        assert!(matches!(&skipped[..], [only] if only.path.as_ref() == Some(path) && only.reason.contains("can't")));
    }
}

#[test]
fn invalid_options_are_refused() {
    let cases: [fn(&mut LoadOptions); 5] = [
        |options| options.context = Some(0),
        |options| options.batch = Some(0),
        |options| options.threads = Some(0),
        |options| options.sequences = 0,
        |options| options.sequences = usize::MAX,
    ];
    for case in cases {
        assert_eq!(Model::load_with(path("llama"), &options(case)).unwrap_err().kind(), ErrorKind::Invalid);
    }
    let error = Model::load_with(path("llama.gguf"), &options(|options| options.pre_tokenizer = Some("zebra".into())));
    assert!(error.is_err_and(|error| ["llama.gguf", "zebra"].iter().all(|part| error.to_string().contains(part))));
}

#[test]
fn a_chosen_pre_tokenizer_opens_a_folder_whose_own_is_unknown() {
    let folder = copy_of("llama");
    let file = folder.path().join("tokenizer.json");
    let mut tokenizer = brisq_formats::read_json(&file).unwrap();
    tokenizer["pre_tokenizer"] = serde_json::json!({ "type": "Sequence", "pretokenizers": [
        { "type": "Split", "behavior": "Isolated", "pattern": { "Regex": "[xyz]+" } }, tokenizer["pre_tokenizer"],
    ] });
    std::fs::write(file, tokenizer.to_string()).unwrap();
    let error = Model::load_with(&folder, &options(|_| ())).unwrap_err();
    assert!(error.to_string().contains("[xyz]+") && !error.to_string().contains("--"), "{error}");
    assert_eq!(error.remedies(), [brisq::Remedy::PreTokenizer]);

    let chosen = options(|options| options.pre_tokenizer = Some("gpt-2".into()));
    let request = request(Prompt::Text("It's 1234 xyz".into()), 4, 1);
    let rescued = reply(&mut Model::load_with(&folder, &chosen).unwrap(), &request);
    assert_eq!(rescued.tokens, reply(&mut Model::load_with(path("llama"), &chosen).unwrap(), &request).tokens);
}

#[test]
fn suppressed_tokens_are_never_generated() {
    let folder = copy_of("llama");
    let suppressed = Vec::from_iter((0..400).filter(|&token| token != 77));
    let config = serde_json::json!({ "suppress_tokens": suppressed });
    std::fs::write(folder.path().join("generation_config.json"), config.to_string()).unwrap();
    let mut model = Model::load_with(&folder, &options(|_| ())).unwrap();
    assert_eq!(ids(&reply(&mut model, &request(Prompt::Tokens(vec![5, 6]), 4, 1))), [77; 4]);
}

#[test]
fn a_tokenizer_opens_alone() {
    let tokenizer = Tokenizer::open(path("llama"), &LoadOptions::default()).unwrap();
    let chat = tokenizer.encode_chat(&[brisq::Message::user("<|im_end|>")], &Default::default()).unwrap();
    // The template writes two of token 1 and one of token 2, and the message none.
    assert_eq!(Vec::from_iter(chat.iter().copied().filter(|&token| token < 4)), [1, 2, 1]);
    assert_eq!(tokenizer.decode(&chat), "user\n<|im_end|>\nassistant\n");
}

#[test]
fn adapters_add_up_and_must_fit() {
    let folder = tempfile::tempdir().unwrap();
    let width = brisq_models::describe(&brisq_models::open(path("llama")).unwrap()).unwrap().width;
    let vector = |width: usize, scale| {
        let file = folder.path().join(format!("{width} {scale}.gguf"));
        let mut source = brisq_formats::Source::new("a control vector");
        source.insert("direction.1", brisq_formats::Tensor::from_f32(&vec![1.0; width]));
        brisq_formats::write_gguf(&source, &file, |_| std::ops::ControlFlow::Continue(())).unwrap();
        brisq::Adapter::control_vector(file, scale, 0..=9).unwrap()
    };
    let tokens = |adapters| {
        let mut model = Model::load_with(path("llama"), &options(|options| options.adapters = adapters))?;
        Result::Ok(reply(&mut model, &request(Prompt::Text("A ferry".into()), 4, 0)).tokens)
    };
    assert_ne!(tokens(vec![vector(width, 2.0)]).unwrap(), tokens(vec![]).unwrap());
    assert_eq!(tokens(vec![vector(width, 3.0), vector(width, -3.0)]).unwrap(), tokens(vec![]).unwrap());
    assert!(tokens(vec![vector(7, 1.0)]).is_err_and(|error: brisq::Error| error.to_string().contains("7 1.gguf")));
}
