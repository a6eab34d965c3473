use brisq_text::{ChatOptions, ChatTemplate, EncodeOptions, ReplyEvent, ReplyParser};
use proptest::prelude::*;

use crate::support::{cut, joined, load, seeded, texts_of, tokenizer, with_controls, with_tools};

// Each family is recognised by what its template mentions.
const QWEN: &str = "{# <think> <tool_call> #}{{ '' }}";
const OPEN_THINK: &str = "{{ '<think>\\n' }}";
const LLAMA: &str = "{{ '<|start_header_id|>' }}";
const GEMMA3: &str = "{{ '<start_of_turn>' }}";
const GEMMA4: &str = "{# <channel|> <|tool_call> #}{{ '' }}";
const MISTRAL: &str = "{# [THINK] [TOOL_CALLS] #}{{ '' }}";
const HARMONY: &str = "{# <|channel|><|message|> #}{{ '<|start|>assistant' }}";

fn parser(source: &str, options: &ChatOptions) -> ReplyParser {
    let template = ChatTemplate::new(source, &tokenizer("qwen2")).unwrap();
    template.reply_parser(&template.encode(&[], options).unwrap(), options)
}

fn events<'t>(mut parser: ReplyParser, pieces: impl IntoIterator<Item = &'t str>) -> Vec<ReplyEvent> {
    let events: Vec<ReplyEvent> = pieces.into_iter().flat_map(|piece| parser.push(piece)).collect();
    joined(events.into_iter().chain(parser.finish()))
}

/// Checks a reply, whole and one character at a time. Reasoning is written `(…)`, and a call `name{…}`.
#[track_caller]
fn check(source: &str, reply: &str, expected: &[&str]) {
    let parser = parser(source, &with_tools());
    let whole = events(parser.clone(), [reply]);
    assert_eq!(events(parser, reply.split_inclusive(|_| true)), whole);
    let described = whole.into_iter().map(|event| match event {
        ReplyEvent::Reasoning(text) => format!("({text})"),
        ReplyEvent::Text(text) => text,
        ReplyEvent::ToolCall(call) => call.name + &call.arguments,
        other => panic!("{other:?}"),
    });
    assert_eq!(described.collect::<Vec<_>>(), expected);
}

#[test]
fn reasoning_is_set_apart_only_at_the_start() {
    check(QWEN, "\n<think>\nHm.\n\nSo.\n</think>\n\nYes <think> é\n", &["(Hm.\n\nSo.)", "Yes <think> é\n"]);
    check(QWEN, "<think>\n\n</think>\n\nYes", &["Yes"]);
    check(QWEN, "<think>Cut off </th", &["(Cut off </th)"]);
    check(QWEN, "  <thin", &["  <thin"]);
    check(OPEN_THINK, "Hm.</think>Yes", &["(Hm.)", "Yes"]);
}

#[test]
fn qwen_calls_are_json_or_xml() {
    let call =
        "<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"</tool_call>\", \"n\": 1.50}}\n</tool_call>";
    let parsed = r#"weather{"city": "</tool_call>", "n": 1.50}"#;
    check(QWEN, &format!("Wait.\n{call}\n{call}\n"), &["Wait.", parsed, parsed]);
    check(QWEN, r#"<tool_call>{"arguments": "{\"a\": 1}", "name": "f"}"#, &[r#"f{"a": 1}"#]);
    let xml = "<tool_call>\n<function=weather>\n<parameter=city>\n42\n</parameter>\n<parameter=days>\n42\n</parameter>\n\
               <parameter=on>\nTrue\n</parameter>\n<parameter=code>\n  </parameter>x</tool_call>\n\n</parameter>\n</function>\n</tool_call>";
    check(QWEN, xml, &[r#"weather{"city":"42","days":42,"on":true,"code":"  </parameter>x</tool_call>\n"}"#]);
}

#[test]
fn llama_calls_are_bare_or_tagged() {
    check(
        LLAMA,
        r#" {"name": "weather", "parameters": {"days": 1}}; {"name": "weather"}"#,
        &[r#"weather{"days": 1}"#, "weather{}"],
    );
    check(LLAMA, r#"{"name": "Ada"} is a person"#, &[r#"{"name": "Ada"} is a person"#]);
    check(LLAMA, r#"<|python_tag|>search.call(query="a\n\"b\"")"#, &[r#"search{"query":"a\n\"b\""}"#]);
    check(LLAMA, r#"So <function=weather>{"days": 1}</function> ok"#, &["So", r#"weather{"days": 1}"#, "  ok"]);
}

#[test]
fn gemma_calls_are_python_or_its_own_notation() {
    check(
        GEMMA3,
        "```tool_code\nprint(default_api.f(a='```', b=[1, None], c={'d': -2.5}))\ng()\n```",
        &[r#"f{"a":"```","b":[1,null],"c":{"d":-2.5}}"#, "g{}"],
    );
    let reply = r#"<|channel>thought
Hm.<channel|><|tool_call>call:weather{city:<|"|>a\n"},<|"|>,more:{on:true,list:[1,<|"|><|"|>]}}<tool_call|>"#;
    check(GEMMA4, reply, &["(Hm.)", r#"weather{"city":"a\\n\"},","more":{"on":true,"list":[1,""]}}"#]);
}

#[test]
fn mistral_calls_are_a_list_or_a_series() {
    check(
        MISTRAL,
        r#"[TOOL_CALLS][{"name": "f", "arguments": {}}, {"name": "g", "arguments": {}}] Done"#,
        &["f{}", "g{}", "Done"],
    );
    let reply =
        r#"[THINK]Hm.[/THINK]So[TOOL_CALLS]f[CALL_ID]abcdefghi[ARGS]{"a": "[TOOL_CALLS]"}[TOOL_CALLS]g[ARGS]{}"#;
    check(MISTRAL, reply, &["(Hm.)", "So", r#"f{"a": "[TOOL_CALLS]"}"#, "g{}"]);
    let [.., ReplyEvent::ToolCall(first), ReplyEvent::ToolCall(second)] =
        &events(parser(MISTRAL, &with_tools()), [reply])[..]
    else {
        panic!("two calls were expected");
    };
    assert_eq!(first.id, "abcdefghi");
    assert!(second.id.len() == 9 && second.id.chars().all(|c| c.is_ascii_alphanumeric()), "{}", second.id);
}

#[test]
fn harmony_messages_go_by_their_headers() {
    let analysis = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant";
    check(HARMONY, &format!("{analysis}<|channel|>final<|message|>Yes"), &["(Hm.)", "Yes"]);
    check(
        HARMONY,
        &format!("{analysis}<|channel|>commentary to=functions.f <|constrain|>json<|message|>{{}}"),
        &["(Hm.)", "f{}"],
    );
    check(HARMONY, " to=functions.f<|channel|>commentary json<|message|>{}<|call|>", &["f{}"]);
    check(HARMONY, "<|channel|>commentary to=functions.f<|message|>{oops", &["to=functions.f {oops"]);
    check(HARMONY, analysis, &["(Hm.)"]);
    check(HARMONY, "No header", &["No header"]);
    check("{{ '<|start|>assistant<|channel|>final<|message|>' }}", "Yes", &["Yes"]);
}

#[test]
fn a_malformed_call_is_text() {
    for (source, reply) in [
        (QWEN, "a <tool_call>{\"name\": oops}</tool_call> b"),
        (QWEN, "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": \"cut"),
        (QWEN, "<tool_call><function=f><parameter=a>1</tool_call>"),
        (QWEN, "<tool_call></tool_call>"),
        (LLAMA, "<|python_tag|>import os"),
        (GEMMA3, "```tool_code\nf(1)\n```"),
        (GEMMA4, &format!("<|tool_call>call:f{{a:{}<tool_call|>", "[".repeat(5000))),
        (MISTRAL, "[TOOL_CALLS]f[ARGS]{oops[TOOL_CALLS]"),
        (MISTRAL, "[TOOL_CALLS][]"),
    ] {
        check(source, reply, &[reply]);
    }
}

#[test]
fn without_tools_nothing_is_a_call_or_held_back() {
    let reply = r#"<tool_call>{"name": "f"}</tool_call> "#;
    assert_eq!(parser(QWEN, &ChatOptions::default()).push(reply), [ReplyEvent::Text(reply.into())]);
}

#[test]
fn the_space_after_a_label_is_dropped_and_that_after_a_prefill_is_kept() {
    for (prefill, expected) in [("", "42"), (" The answer:", " 42"), (" It is", " 42")] {
        let mut options = ChatOptions::default();
        options.prefill = prefill.into();
        let reply = events(parser("{{ 'Assistant:' }}", &options), [" 42"]);
        assert_eq!(reply, [ReplyEvent::Text(expected.into())], "{prefill}");
    }
}

#[test]
fn markers_that_are_control_tokens_reach_the_parser() {
    let tokenizer =
        load(&with_controls("qwen2", &["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|\"|>"]));
    let parser = ChatTemplate::new(GEMMA4, &tokenizer).unwrap().reply_parser(&[], &with_tools());
    let reply = "<|channel>thought\nHm.<channel|><|tool_call>call:f{a:<|\"|>b<|\"|>}<tool_call|>";
    let tokens = tokenizer.encode(&format!("<s>{reply}"), EncodeOptions::RAW_PROMPT);
    assert_eq!(tokenizer.decoder().showing(parser.markers()).decode(&tokens), reply);
}

#[test]
fn events_do_not_depend_on_how_the_stream_is_cut() {
    #[rustfmt::skip]
    let families: [(&str, &'static [&'static str]); 6] = [
        (QWEN, &["<think>", "</think>", "<tool_call>", "</tool_call>", "{\"name\":\"f\"}", "{\"name\":\"", "<function=f>", "</function>", "<", "é", " ", "\n"]),
        (LLAMA, &["<|python_tag|>", "{\"name\":\"weather\"}", "<function=f>", "{}", "</function>", "f(a='", "')", ";", "é", " "]),
        (GEMMA3, &["```tool_code", "```", "`", "f()", "f(a='", "')", "é", "\n"]),
        (GEMMA4, &["<|channel>", "thought", "<channel|>", "<|tool_call>call:f{", "a:", "<|\"|>", "}<tool_call|>", "é", " "]),
        (MISTRAL, &["[THINK]", "[/THINK]", "[TOOL_CALLS]", "f", "[ARGS]", "{}", "{\"", "[", "é", " "]),
        (HARMONY, &["<|start|>", "<|channel|>analysis", "<|channel|>final", " to=f", "<|message|>", "<|end|>", "{}", "é", " "]),
    ];
    for (source, atoms) in families {
        let parser = parser(source, &with_tools());
        proptest!(seeded(400), |(reply in texts_of(atoms, 12), lengths in prop::collection::vec(0..7usize, 0..40))| {
            prop_assert_eq!(events(parser.clone(), cut(&reply, &lengths)), events(parser.clone(), [reply.as_str()]));
        });
    }
}
