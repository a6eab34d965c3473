//! llama-server's own routes.

use serde_json::json;

use crate::support::*;

#[test]
fn a_completion_says_how_it_ended() {
    let server = start();
    let body = json!({ "prompt": [75, "h"], "grammar": script("1, 2"), "stop": [","], "n_probs": 2 });
    let whole = server.post("/completion", &body).json();
    let fields = ["content", "prompt", "stop_type", "stopping_word"].map(|key| whole[key].as_str().unwrap());
    assert_eq!(fields, ["1", "hh", "word", ","]);
    assert!(whole["tokens_evaluated"] == 2 && whole["completion_probabilities"][0]["token"] == "1", "{whole}");
    let events = server.post("/completion", &streaming(&body)).events();
    assert!(
        joined(&events, "/content") == "1" && events[0]["stop"] == false && events[events.len() - 1]["stop"] == true
    );
    let narrow = with(&body, json!({ "response_fields": ["generation_settings/top_p"], "top_p": 0.9 }));
    assert_eq!(server.post("/completion", &narrow).json(), json!({ "generation_settings/top_p": 0.9 }));
}

#[test]
fn a_role_playing_front_ends_samplers_are_taken_and_reported() {
    let server = start();
    let samplers = json!({
        "samplers": ["temperature", "dry", "top_n_sigma", "typ_p", "xtc"],
        "typical_p": 0.9, "top_n_sigma": 1.5, "xtc_probability": 0.5, "xtc_threshold": 0.2,
        "dry_multiplier": 0.8, "dry_base": 2.0, "dry_allowed_length": 3, "dry_penalty_last_n": -1,
        "dry_sequence_breakers": ["\n", "User:"],
    });
    let body = json!({ "prompt": "Go", "n_predict": 4, "min_keep": 0, "top_a": 0, "mirostat": 0, "grammar": "" });
    let settings = |more| server.post("/completion", &with(&body, more)).json()["generation_settings"].clone();
    let reported = settings(samplers.clone());
    assert_eq!(with(&reported, samplers), reported);

    let reported = settings(json!({ "samplers": "tk", "dry_base": 0, "dry_sequence_breakers": "[\"*\"]" }));
    let expected = json!({ "samplers": ["temperature", "top_k"], "dry_base": 1.75, "dry_sequence_breakers": ["*"] });
    assert_eq!(with(&reported, expected), reported);
    assert_eq!(settings(json!({ "samplers": [] }))["samplers"][1], "dry");
}

#[test]
fn dry_ends_a_repeat_unless_it_is_off_or_broken() {
    let server = start();
    let body = json!({
        "prompt": "Go", "n_predict": 6, "temperature": 0, "logit_bias": [["h", 1000], ["a", 500]], "dry_multiplier": 2000,
    });
    let reply = |more| server.post("/completion", &with(&body, more)).json()["content"].clone();
    assert_eq!(reply(json!({})), "hhhahh");
    assert_eq!(reply(json!({ "dry_sequence_breakers": ["h"] })), "hhhhhh");
    assert_eq!(reply(json!({ "samplers": ["temperature"] })), "hhhhhh");
}

#[test]
fn text_becomes_tokens_and_back() {
    let server = start();
    let tokenize = |body| server.post("/tokenize", &body).json()["tokens"].take();
    assert_eq!(tokenize(json!({ "content": "h<|im_end|>" })), json!([75, 2]));
    assert_ne!(tokenize(json!({ "content": "<|im_end|>", "parse_special": false })), json!([2]));
    assert_eq!(tokenize(json!({ "content": "é", "with_pieces": true }))[0]["piece"], json!([0xC3]));
    let tokens = tokenize(json!({ "content": "é <|im_end|>" }));
    assert_eq!(server.post("/detokenize", &json!({ "tokens": tokens })).json()["content"], "é <|im_end|>");
    server.post("/detokenize", &json!({ "tokens": [320] })).error(400);
}

#[test]
fn the_template_gets_the_whole_conversation_and_its_variables() {
    let body = with(&agent_chat(), json!({ "chat_template_kwargs": { "mood": "!" } }));
    let prompt = start().post("/apply-template", &body).json()["prompt"].take();
    let turns = "<|im_start|>system  :A\nB<|im_end|><|im_start|>user  :When?<|im_end|><|im_start|>assistant  Hm.:So.\
        {\"name\": \"tide\", \"arguments\": {\"pier\": 7}}<|im_end|><|im_start|>tool tide :Noon<|im_end|>\
        <|im_start|>user  :Sure?<|im_end|><|im_start|>assistant!:";
    assert!(
        prompt.as_str().is_some_and(|text| text.starts_with("{\"name\": \"tide\"") && text.ends_with(turns)),
        "{prompt}"
    );
}

#[test]
fn a_template_without_tools_has_them_explained_in_the_messages() {
    let server = start_with(|_, loading| loading.chat_template = None);
    let prompt = server.post("/apply-template", &agent_chat()).json()["prompt"].take();
    for part in [
        "system\nThese tools are available:\n{\"name\":\"tide\"",
        "So.\n<tool_call>\n{\"name\": \"tide\", \"arguments\": {\"pier\":7}}\n</tool_call><|im_end|>",
        "user\n<tool_response>\nNoon\n</tool_response>\nSure?<|im_end|>",
    ] {
        assert!(prompt.as_str().unwrap().contains(part), "{prompt}");
    }
}

#[test]
fn the_operators_defaults_apply_and_show_and_metrics_count() {
    let server = start_with(|options, _| {
        options.defaults.max_tokens = Some(3);
        options.defaults.sampling.temperature = Some(0.3);
        options.defaults.sampling.logit_bias = vec![(75, 100.0)];
    });
    let props = server.get("/props").json();
    let settings = &props["default_generation_settings"];
    assert!(settings["n_ctx"] == 512 && settings["params"]["temperature"] == 0.3 && settings["params"]["top_k"] == 40);
    assert!(props["chat_template"] == TEMPLATE && props["eos_token"] == "<|im_end|>" && props["total_slots"] == 4);
    for _ in 0..2 {
        assert_eq!(server.post("/completion", &json!({ "prompt": [5, 6, 7, 8] })).json()["content"], "hhh");
    }
    for (name, value) in [
        ("llamacpp:tokens_predicted_total", 6.0),
        ("llamacpp:prompt_tokens_total", 5.0),
        ("brisq:prompt_tokens_cached_total", 3.0),
        ("brisq:first_token_seconds_bucket{le=\"+Inf\"}", 2.0),
    ] {
        assert_eq!(server.metric(name), value, "{name}");
    }
}

#[test]
fn the_operators_stops_apply_unless_a_request_has_one_of_its_own() {
    let server = start_with(|options, _| options.defaults.stop = vec![",".into()]);
    for (stop, expected) in [(json!(null), "1"), (json!([]), "1"), (json!(""), "1"), (json!(["3"]), "1, 2")] {
        let body = json!({ "prompt": "a", "grammar": script("1, 23"), "stop": stop });
        assert_eq!(server.post("/completion", &body).json()["content"], expected, "{stop}");
    }
}

#[test]
fn a_timeout_may_be_endless() {
    let server = start_with(|options, _| options.timeout = std::time::Duration::MAX);
    assert_eq!(server.post("/tokenize", &json!({ "content": "h" })).json()["tokens"], json!([75]));
}
