//! Guessing ahead changes no reply.

use brisq::{Model, Prompt, Speculation, Usage};

use crate::support::*;

/// What a reply took with speculation, once it is known to equal the plain one.
fn speculate(name: &str, speculation: Speculation, temperature: f32, bias: &[(u32, f32)]) -> Usage {
    let mut request = request(Prompt::Tokens(Dice(1).tokens(40)), 120, 5);
    request.sampling.temperature = Some(temperature);
    request.sampling.logit_bias = bias.to_vec();
    // This ends each run of a favoured token.
    request.sampling.frequency_penalty = (!bias.is_empty()).then_some(1.0);
    let guessed = reply(&mut load(name, |options| options.speculation = speculation), &request);
    assert_eq!(guessed.tokens, reply(&mut load(name, |_| {}), &request).tokens, "{name}");
    guessed.usage
}

#[test]
fn lookup_finds_repetitions_at_any_temperature() {
    for (name, temperature) in [("llama", 0.0), ("llama", 1.0), ("gemma3", 1.0)] {
        let usage = speculate(name, Speculation::Lookup, temperature, &[(7, 20.0)]);
        assert!(0 < usage.accepted_tokens && usage.accepted_tokens < usage.drafted_tokens, "{name}: {usage:?}");
    }
}

#[test]
fn a_model_guesses_its_own_tokens() {
    for name in ["llama", "gemma3"] {
        let usage = speculate(name, Speculation::Draft(path(name)), 0.0, &[]);
        assert!(usage.accepted_tokens > 90, "{name}: {usage:?}");
        assert!(speculate(name, Speculation::Draft(path(name)), 0.7, &[]).accepted_tokens > 0);
    }
}

#[test]
fn a_useless_draft_model_is_seldom_asked() {
    let usage = speculate("llama", Speculation::Draft(path("qwen3")), 0.8, &[]);
    assert!((1..20).contains(&usage.drafted_tokens), "{usage:?}");
}

#[test]
fn recurrent_models_decode_plainly() {
    assert_eq!(speculate("qwen35", Speculation::Lookup, 0.0, &[(7, 20.0)]).drafted_tokens, 0);
    assert_eq!(speculate("llama", Speculation::Draft(path("qwen35")), 0.0, &[]).drafted_tokens, 0);
}

#[test]
fn a_draft_model_with_other_tokens_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    for file in ["config.json", "model.safetensors", "tokenizer_config.json"] {
        std::fs::copy(path("llama").join(file), folder.path().join(file)).unwrap();
    }
    let tokenizer = std::fs::read_to_string(path("llama/tokenizer.json")).unwrap().replace("<pad>", "<gap>");
    std::fs::write(folder.path().join("tokenizer.json"), tokenizer).unwrap();
    let options = options(|options| options.speculation = Speculation::Draft(folder.path().into()));
    let message = Model::load_with(path("llama"), &options).unwrap_err().to_string();
    assert!(message.contains("token 3 differs") && message.contains(folder.path().to_str().unwrap()), "{message}");
}
