//! Guesses from a model's prediction layer.

use std::ops::ControlFlow;
use std::path::Path;

use brisq::{Input, KvType, Model, Prompt, Speculation};
use brisq_formats::{Source, Tensor};
use brisq_runtime::{DeviceOptions, Devices, ModelOptions, Network, PrefixMatch, Tiles, UnplacedModel};
use serde_json::Value as Json;
use tensor_ir::DType;

use crate::predicting_folders::copy_with_prediction_layer;
use crate::support::*;

const MODELS: [&str; 4] = ["qwen35", "qwen35moe", "qwen3next", "qwen4exp"];

fn with_layer(name: &str) -> tempfile::TempDir {
    copy_with_prediction_layer(&path(name))
}

fn open_with_layer(folder: &Path) -> Source {
    let mut source = brisq_models::open(folder).unwrap();
    brisq_models::add_own_prediction_layer(&mut source).unwrap();
    source
}

fn write(source: &Source, file: &Path) {
    brisq_formats::write_gguf(source, file, |_| ControlFlow::Continue(())).unwrap();
}

fn network(source: &Source) -> Network {
    let device_options = DeviceOptions {
        device: Some("cpu".into()),
        fallback: true,
        gpu_layers: None,
        tensor_split: Vec::new(),
        tensor_overrides: Vec::new(),
        backend_dir: None,
        plugins: options(|_| {}).plugins,
        backend_options: Vec::new(),
        threads: Some(1),
        mmap: true,
        mlock: false,
        memory_limit: None,
        preload: false,
        refuse_crowding: false,
    };
    let model_options = ModelOptions {
        context: Some(128),
        sequences: 1,
        batch: 16,
        key_type: DType::F16,
        value_type: DType::F16,
        prefix_cache_bytes: 0,
        hidden_states: false,
        speculates: true,
        prediction: true,
        probe: None,
        adapters: Vec::new(),
    };
    let mut devices = Devices::choose(&device_options).unwrap();
    let model = UnplacedModel::new(source, model_options).unwrap();
    let fit = brisq_runtime::fit(&model, None, &mut devices).unwrap();
    model.place(fit.main, &devices, &|_| Ok(())).unwrap()
}

#[test]
fn drafts_match_llama_cpp() {
    let answers: Json = serde_json::from_str(include_str!("../fixtures/mtp_drafts.json")).unwrap();
    for name in MODELS {
        let read = |key: &str| serde_json::from_value::<Vec<u32>>(answers[name][key].clone()).unwrap();
        let drafts: Vec<(usize, Vec<u32>)> = serde_json::from_value(answers[name]["drafts"].clone()).unwrap();
        let tokens = [read("prompt"), read("reply")].concat();
        let folder = with_layer(name);
        let mut network = network(&open_with_layer(folder.path()));
        let sequence = network.cache.open(PrefixMatch::default(), None).unwrap();
        assert!(drafts.len() > 5);

        for (last, expected) in drafts {
            let unseen = Input::new(0, &tokens[network.cache.len(sequence)..last]).with_last_logits();
            network.evaluate(&[sequence], &[unseen], &mut |_, _, _| {}).unwrap();
            let mut state = network.prediction_state(0).unwrap().to_vec();
            assert!(network.cache.reserve(sequence, expected.len()).unwrap());
            let mut draft = vec![tokens[last]];
            for (index, position) in (last..last + expected.len()).enumerate() {
                let logits = network.predict(sequence, &Tiles::default(), draft[index], position, &mut state).unwrap();
                draft.push((0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap() as u32);
            }
            assert_eq!(draft[1..], expected, "{name} after {last} tokens");
        }
    }
}

#[test]
fn the_layer_changes_no_reply() {
    for (name, kv_type) in MODELS.into_iter().zip([KvType::Q3_0, KvType::Q4_0, KvType::F16, KvType::Q8_0]) {
        let folder = with_layer(name);
        let load = |speculation| {
            let options = options(|options| {
                options.speculation = speculation;
                options.key_type = kv_type;
                options.value_type = kv_type;
            });
            Model::load_with(folder.path(), &options).unwrap()
        };
        let request = request(Prompt::Tokens(Dice(1).tokens(30)), 40, 5);
        let mut model = load(Speculation::Mtp(None));
        assert_eq!(reply(&mut model, &request).tokens, reply(&mut load(Speculation::Off), &request).tokens, "{name}");
        assert!(cached(&mut model, &request) > 0);
    }
}

/// Makes a model that counts up, since its layers add nothing and each token's output row is the embedding of the one
/// before. Its prediction layer sees only the model's state, and counts on by two from that. So a draft's first guess
/// is right just if it gets the state of the right token, and the second is wrong.
fn make_counting(source: &mut Source) {
    let matrix = |dims: [usize; 2], values: &[f32]| Tensor::from_f32(values).reshape(&dims).unwrap();
    let tensors: Vec<_> = source.tensors().map(|(name, tensor)| (name.to_owned(), tensor.clone())).collect();
    for (name, tensor) in tensors {
        let filled = |value| Tensor::from_f32(&vec![value; tensor.value_count()]).reshape(tensor.dims()).unwrap();
        if ["ffn_down", "attn_output", "ssm_out"].iter().any(|part| name.contains(part)) {
            source.insert(name, filled(0.0));
        } else if name.ends_with("norm.weight") {
            source.insert(name, filled(1.0));
        }
    }
    let mut dice = Dice(3);
    let mut embeddings: Vec<f32> = (0..320 * 64).map(|_| if dice.roll(0..100) < 50 { -1.0 } else { 1.0 }).collect();
    for name in ["token_embd.weight", "output.weight", "blk.4.nextn.shared_head_head.weight"] {
        source.insert(name, matrix([64, 320], &embeddings));
        embeddings.rotate_right(64);
    }
    let second_half: Vec<f32> = (0..64 * 128).map(|index| f32::from(index % 128 == 64 + index / 128)).collect();
    source.insert("blk.4.nextn.eh_proj.weight", matrix([128, 64], &second_half));
}

#[test]
fn the_layer_guesses_from_the_model_s_file_or_its_own() {
    let folder = with_layer("qwen35");
    let [whole, main, layer] = ["whole.gguf", "main.gguf", "mtp.gguf"].map(|name| folder.path().join(name));
    let mut source = open_with_layer(folder.path());
    make_counting(&mut source);
    write(&source, &whole);
    let mut without_layer = source.clone();
    without_layer.metadata.set("qwen35.block_count", 4_u32);
    without_layer.metadata.remove("qwen35.nextn_predict_layers");
    for name in source.clone().tensors().map(|(name, _)| name) {
        if name.starts_with("blk.4.") { &mut without_layer } else { &mut source }.remove(name);
    }
    write(&without_layer, &main);
    write(&source, &layer);

    let mut request = request(Prompt::Tokens(vec![18, 19, 20]), 120, 0);
    request.sampling.temperature = Some(0.0);
    let mut accepted = Vec::new();
    for (file, speculation) in [
        (&whole, Speculation::Mtp(None)),
        (&main, Speculation::Mtp(Some(layer.clone()))),
        (&main, Speculation::Draft(layer.clone())),
        (&main, Speculation::Mtp(None)),
    ] {
        let mut model = Model::load_with(file, &options(|options| options.speculation = speculation)).unwrap();
        let reply = reply(&mut model, &request);
        assert_eq!(ids(&reply), Vec::from_iter(21..141));
        assert_eq!(reply.usage.drafted_tokens > reply.usage.accepted_tokens, reply.usage.accepted_tokens > 0);
        accepted.push(reply.usage.accepted_tokens);
    }
    // A right guess comes with a token of the model's own, so half is the most.
    assert!(accepted[0] > 50, "{accepted:?}");
    assert_eq!(accepted[1..], [accepted[0], accepted[0], 0]);

    for (model, file, cause) in [
        ("qwen35moe", &layer, "for another model"),
        ("llama", &layer, "for another model"),
        ("qwen35", &main, "no prediction layer"),
    ] {
        let options = options(|options| options.speculation = Speculation::Mtp(Some(file.clone())));
        let message = Model::load_with(path(model), &options).unwrap_err().to_string();
        assert!(message.contains(cause) && message.contains(file.to_str().unwrap()), "{message}");
    }
}
