//! Bad requests, and each API's error object.

use std::io::{Read, Write};

use serde_json::{Value as Json, json};

use crate::support::*;

#[test]
fn a_prompt_past_the_context_gets_both_numbers_in_each_apis_words() {
    let server = start();
    let body = with(&chat(&"é".repeat(300)), json!({ "prompt": vec![5; 600], "stream": true }));
    let openai = server.post("/v1/completions", &body).error(400);
    assert!(openai["code"] == "context_length_exceeded" && openai["n_prompt_tokens"] == 600 && openai["n_ctx"] == 512);
    assert!(["600", "512"].iter().all(|number| openai["message"].as_str().unwrap().contains(number)));
    let llama = server.post("/completion", &body).error(400);
    assert!(llama["code"] == 400 && llama["type"] == "exceed_context_size_error", "{llama}");
    let anthropic = server.post("/v1/messages", &body);
    let start = r#"{"type":"error","error":{"type":"invalid_request_error","message":"prompt is too long: 6"#;
    assert!(anthropic.status == 400 && anthropic.body.starts_with(start), "{anthropic:?}");
}

#[test]
fn a_wrong_or_unsupported_field_is_named() {
    let server = start();
    let image = json!([{ "role": "user", "content": [{ "type": "image_url", "image_url": { "url": "data:," } }] }]);
    let format = json!({ "type": "json_schema", "json_schema": { "schema": { "type": "colour" } } });
    let other_format = json!({ "type": "json_schema", "schema": { "type": "string" } });
    for (more, param) in [
        (json!({ "messages": null }), "messages"),
        (json!({ "messages": [{ "role": "pirate", "content": "" }] }), "messages[0].role"),
        (json!({ "messages": [{ "role": "user", "content": 7 }] }), "messages[0].content"),
        (json!({ "messages": image }), "messages[0].content[0].image_url.url"),
        (json!({ "temperature": "hot" }), "temperature"),
        (json!({ "n": 129 }), "n"),
        (json!({ "n": 128, "user": " ".repeat(1 << 20) }), "n"),
        (json!({ "stop": [1] }), "stop[0]"),
        (json!({ "top_logprobs": 101 }), "top_logprobs"),
        (json!({ "mirostat": 2 }), "mirostat"),
        (json!({ "samplers": "kz" }), "samplers"),
        (json!({ "dry_sequence_breakers": ["a", 1] }), "dry_sequence_breakers[1]"),
        (json!({ "dry_allowed_length": -1 }), "dry_allowed_length"),
        (json!({ "samplers": ["top_k", "temprature"] }), "samplers[1]"),
        (json!({ "bad_words": ["x"] }), "bad_words"),
        (json!({ "chat_template": "{{ 1 }}" }), "chat_template"),
        (json!({ "json_schema": tide_schema(), "response_format": other_format }), "response_format.schema"),
        (json!({ "adaptive_target": 0.5 }), "adaptive_target"),
        (json!({ "grammar": script("a"), "text": { "format": other_format } }), "grammar"),
        (json!({ "modalities": ["text", "audio"] }), "modalities"),
        (json!({ "grammar": "root ::= missing" }), "grammar"),
        (json!({ "response_format": format }), "response_format.json_schema.schema"),
        (json!({ "tool_choice": "required" }), "tool_choice"),
        (json!({ "tool_choice": { "type": "function", "function": { "name": "x" } } }), "tool_choice.function.name"),
    ] {
        assert_eq!(server.post(CHAT, &with(&chat("?"), more)).error(400)["param"], param);
    }
    for (more, param) in [
        (json!({ "previous_response_id": "resp_1" }), "previous_response_id"),
        (json!({ "tools": [{ "type": "web_search" }] }), "tools[0].type"),
    ] {
        assert_eq!(server.post("/v1/responses", &with(&json!({ "input": "?" }), more)).error(400)["param"], param);
    }
    let harmless = json!({ "mirostat": 0, "typical_p": 1, "user": "u", "tools": [], "stop": null, "unheard_of": {} });
    server.post(CHAT, &with(&chat("?"), harmless)).json();
}

#[test]
fn fields_that_change_nothing_are_taken() {
    let server = start();
    let format = json!({ "type": "json_schema", "json_schema": { "schema": tide_schema() } });
    for more in [
        json!({ "samplers": ["penalties", "topk", "Min-P", "temperature", "adaptive_p"], "adaptive_target": -0.01 }),
        json!({ "json_schema": tide_schema(), "response_format": format }),
        json!({ "json_schema": {}, "response_format": format }),
        json!({ "output_format": "markdown" }),
    ] {
        let body = with(&with(&chat("?"), json!({ "max_tokens": 1 })), more);
        assert_eq!(server.post(CHAT, &body).status, 200, "{body}");
    }
}

#[test]
fn a_body_past_a_limit_is_refused() {
    let server = start();
    let post = |body: &[u8]| ask(server.address, "POST /tokenize", &[], body);
    for (body, status, cause) in [
        ("{".to_owned(), 400, "not valid JSON"),
        ("[]".to_owned(), 400, "a JSON object"),
        ("[".repeat(100_000), 400, "100 deep"),
        (format!("[{}0]", "0,".repeat(1 << 20)), 400, "values"),
        (" ".repeat((32 << 20) + 1), 413, "32 MiB"),
    ] {
        assert!(post(body.as_bytes()).error(status)["message"].as_str().unwrap().contains(cause), "{cause}");
    }
    assert_eq!(post("\u{FEFF}{\"content\": \"h\"}".as_bytes()).json()["tokens"], json!([75]));
    server.get("/nowhere").error(404);
    server.get(CHAT).error(405);
}

#[test]
fn headers_past_the_limit_are_refused_however_they_arrive() {
    let server = start();
    for (kilobytes, status) in [(60, "200"), (66, "431"), (100, "431")] {
        let mut stream = connect(server.address);
        let request = format!("GET /health HTTP/1.0\r\nX-Filler: {}\r\n\r\n", "a".repeat(kilobytes * 1000));
        // The server may close before it has read everything.
        let _ = stream.write_all(request.as_bytes());
        let mut start = [0; 12];
        stream.read_exact(&mut start).unwrap();
        assert!(start.ends_with(status.as_bytes()), "{kilobytes} kB");
    }
}

#[test]
fn only_the_start_of_a_huge_prompt_is_counted() {
    let server = start();
    let huge = " ".repeat(8 << 20);
    for (path, body) in [
        ("/completion", json!({ "prompt": huge })),
        ("/v1/completions", json!({ "prompt": [5, huge] })),
        (CHAT, chat(&huge)),
        ("/v1/chat/completions/input_tokens", chat(&huge)),
    ] {
        let error = server.post(path, &body).error(400);
        assert!(error["message"].as_str().unwrap().contains("at least"), "{error}");
        assert!((513..=1 << 20).contains(&error["n_prompt_tokens"].as_u64().unwrap()), "{error}");
    }
}

#[test]
fn choices_that_would_fill_the_memory_are_refused() {
    let body = with(&chat("?"), json!({ "n": 128, "chat_template_kwargs": { "list": vec![0; 100_000] } }));
    assert!(start().post(CHAT, &body).error(400)["message"].as_str().unwrap().contains("MiB of memory"));
}

/// The places of all values in `json`.
fn pointers(json: &Json) -> Vec<String> {
    let members = json.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), value));
    let items = json.as_array().into_iter().flatten().enumerate().map(|(index, value)| (index.to_string(), value));
    let inner = |(key, value): (String, &Json)| {
        pointers(value).into_iter().chain([String::new()]).map(move |rest| format!("/{key}{rest}"))
    };
    members.chain(items).flat_map(inner).collect()
}

#[test]
fn no_value_in_any_place_is_a_server_error() {
    let server = start();
    let more = json!({ "tool_choice": "required", "logit_bias": [[5, 1]], "seed": 1, "stop": ["x"], "top_p": 1 });
    let body = with(&agent_chat(), more);
    for pointer in pointers(&body) {
        for odd in [json!(null), json!(-1e300), json!(""), json!([[]]), json!({ "type": 1 })] {
            let mut body = body.clone();
            *body.pointer_mut(&pointer).unwrap() = odd;
            let response = server.post("/v1/chat/completions/input_tokens", &body);
            assert!(matches!(response.status, 200 | 400), "{body}: {response:?}");
        }
    }
}
