//! LongRoPE's factors follow a request's length, and nothing else.

use std::fs;

use brisq::{Input, LoadOptions, Model, Prompt, Request, Speculation};
use serde_json::{Value as Json, from_value};
use tempfile::TempDir;

use crate::support::{cached, copy_of, fresh_reply, ids, of_tokens, options, reply, request};

/// Keys and values are stored in half precision.
const TOLERANCE: f32 = 0.01;

/// The reference Phi-3 with an original context of 70 tokens, and what transformers generates with it.
struct Phi {
    folder: TempDir,
    cases: Vec<Json>,
}

impl Phi {
    fn new() -> Self {
        let recorded: Json = serde_json::from_str(include_str!("../fixtures/long_rope.json")).unwrap();
        let folder = copy_of("phi3");
        let path = folder.path().join("config.json");
        let mut config: Json = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        config.as_object_mut().unwrap().extend(recorded["settings"].as_object().unwrap().clone());
        fs::write(path, config.to_string()).unwrap();
        Self { folder, cases: recorded["cases"].as_array().unwrap().clone() }
    }

    fn load(&self, change: impl FnOnce(&mut LoadOptions)) -> Model {
        Model::load_with(self.folder.path(), &options(change)).unwrap()
    }

    /// One that stays short, one that becomes long in its reply, and one that is long from the start.
    fn requests(&self) -> Vec<Request> {
        let greedy = |case: &Json| {
            let mut request = request(Prompt::Tokens(from_value(case["prompt"].clone()).unwrap()), 10, 0);
            request.sampling.temperature = Some(0.0);
            request.sampling.ignore_eos = false;
            request
        };
        self.cases.iter().map(greedy).collect()
    }

    /// The 90 tokens of the longest prompt.
    fn text(&self) -> Vec<u32> {
        from_value(self.cases[2]["prompt"].clone()).unwrap()
    }
}

#[test]
fn replies_are_those_of_transformers() {
    let phi = Phi::new();
    let mut model = phi.load(|_| {});
    for (request, case) in phi.requests().iter().zip(&phi.cases) {
        let reply = reply(&mut model, request);
        assert_eq!(ids(&reply), from_value::<Vec<u32>>(case["reply"].clone()).unwrap());
        for (token, expected) in reply.tokens.iter().zip(from_value::<Vec<f32>>(case["logprobs"].clone()).unwrap()) {
            assert!((token.logprob.unwrap() - expected).abs() < TOLERANCE, "{token:?} should have {expected}");
        }
    }
}

#[test]
fn the_context_the_batch_and_guessing_change_no_bit() {
    let phi = Phi::new();
    let requests = phi.requests();
    let mut plain = phi.load(|_| {});
    let alone: Vec<_> = requests.iter().map(|request| fresh_reply(&mut plain, request).tokens).collect();

    let mut small = phi.load(|options| options.context = Some(64));
    assert_eq!(reply(&mut small, &requests[0]).tokens, alone[0]);

    let models = [
        phi.load(|_| {}),
        phi.load(|options| options.batch = Some(7)),
        phi.load(|options| options.context = Some(100)),
        phi.load(|options| options.speculation = Speculation::Draft(phi.folder.path().into())),
    ];
    for mut model in models {
        let together: Vec<_> = model.generate_all(&requests).into_iter().map(|reply| reply.unwrap().tokens).collect();
        assert_eq!(together, alone);
        assert_eq!(reply(&mut model, &requests[1]).tokens, alone[1]);
    }
}

#[test]
fn a_prefix_serves_only_requests_of_its_own_kind() {
    let phi = Phi::new();
    let text = phi.text();
    let short = of_tokens(&[&text[..40]]);
    let long = of_tokens(&[&text]);
    let turns = [&short, &long, &short, &long];

    let mut model = phi.load(|_| {});
    assert_eq!(turns.map(|request| cached(&mut model, request)), [0, 0, 39, 89]);

    let disk = tempfile::tempdir().unwrap();
    let restarted = || phi.load(|options| options.cache_dir = Some(disk.path().into()));
    assert_eq!(turns.map(|request| cached(&mut restarted(), request)), [0, 0, 32, 64]);
}

#[test]
fn a_text_that_is_evaluated_in_parts_gets_the_logits_of_the_whole() {
    let phi = Phi::new();
    let text = phi.text();
    let mut model = phi.load(|_| {});
    let mut evaluator = model.evaluator().unwrap();
    let mut logits = |input: Input<'_>| {
        let mut last = Vec::new();
        evaluator.evaluate(&[input], |_, _, logits| last = logits.to_vec()).unwrap();
        last
    };
    let middle = logits(Input::new(0, &text).with_logits(49..50));
    let end = logits(Input::new(1, &text).with_last_logits());

    assert_eq!(logits(Input::new(2, &text[..50]).with_last_logits().with_total_len(text.len())), middle);
    assert_ne!(logits(Input::new(3, &text[..50]).with_last_logits()), middle);
    assert_eq!(logits(Input::new(3, &text[50..]).with_last_logits()), end);
}
