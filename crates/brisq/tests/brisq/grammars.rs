//! Answers that are held to a grammar.

use brisq::{EncodeOptions, Finish, Grammar, Message, Prompt, Speculation};

use crate::support::*;

#[test]
fn random_weights_write_valid_json_with_and_without_speculation() {
    let schema = r#"{"type": "object", "required": ["pier", "late"], "additionalProperties": false,
        "properties": {"pier": {"enum": ["north", "south"]}, "late": {"type": "boolean"}}}"#;
    let mut plain = load("llama", |_| {});
    let mut guessing = load("llama", |options| options.speculation = Speculation::Draft(path("llama")));
    for seed in 0..3 {
        let mut request = request(Prompt::Chat(vec![Message::user("Where?")]), 300, seed);
        request.grammar = Some(Grammar::json_schema(schema).unwrap());
        let answer = reply(&mut plain, &request);
        let json: serde_json::Value = serde_json::from_str(&answer.text).unwrap();
        assert!((json["pier"] == "north" || json["pier"] == "south") && json["late"].is_boolean(), "{json}");
        assert_eq!((answer.tokens, answer.finish), (reply(&mut guessing, &request).tokens, Finish::End));
    }
}

#[test]
fn the_grammar_waits_for_the_end_of_open_reasoning() {
    let mut model = load("llama", |options| options.chat_template = Some("{{ messages[0].content }}<think>".into()));
    let mut request = request(Prompt::Chat(vec![Message::user("")]), 30, 0);
    request.grammar = Some(Grammar::regex("[0-9]{3}").unwrap());
    // Each favoured token is taken once, in this order, which spells out a thought and its end.
    let script =
        "?</think>".chars().map(|letter| model.tokenizer().encode(&letter.to_string(), EncodeOptions::PLAIN)[0]);
    request.sampling.logit_bias = script.zip(0..).map(|(token, rank)| (token, 1000.0 - 50.0 * rank as f32)).collect();
    request.sampling.frequency_penalty = Some(1000.0);
    request.sampling.temperature = Some(0.0);
    let prompt = model.tokenizer().encode("<think>", EncodeOptions::PLAIN);
    request.sampling.logit_bias.extend(prompt.iter().map(|&token| (token, 1000.0)));
    let reply = reply(&mut model, &request);
    assert_eq!((&*reply.reasoning, &reply.finish), ("?", &Finish::End));
    assert!(reply.text.len() == 3 && reply.text.bytes().all(|byte| byte.is_ascii_digit()), "{reply:?}");
}

#[test]
fn a_call_of_a_tool_is_an_event_and_no_text() {
    let template = "Write calls in <tool_call> tags. {{ messages[0].content }}";
    let mut model = load("llama", |options| options.chat_template = Some(template.into()));
    let mut request = request(Prompt::Chat(vec![Message::user("When?")]), 200, 0);
    request.chat.tools = vec![serde_json::json!({"type": "function", "function": {"name": "tide"}})];
    let script = r#"Wait\.<tool_call>\{"name": "tide", "arguments": \{"pier": 7\}\}</tool_call>"#;
    request.grammar = Some(Grammar::regex(script).unwrap());
    let reply = reply(&mut model, &request);
    let [call] = &reply.tool_calls[..] else { panic!("{reply:?}") };
    let arguments: serde_json::Value = serde_json::from_str(&call.arguments).unwrap();
    assert_eq!((&*reply.text, &*call.name, arguments), ("Wait.", "tide", serde_json::json!({"pier": 7})));
    assert_eq!(reply.to_message().tool_calls, reply.tool_calls);
}
