//! Many clients at once on a pool that is too small for them, with every answer checked.

use std::io::Read;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use brisq::{Grammar, Message, Model, Prompt, Request};
use serde_json::{Value as Json, json};

use crate::support::*;

const CLIENTS: usize = 64;
const DISTINCT_REQUESTS: usize = 97;

struct Case {
    body: Json,
    /// What the library answers, alone and with no cache.
    answer: String,
    /// The same for the chat's tokens. Unlike an answer, it may start with a space.
    continuation: String,
}

fn cases() -> Vec<Case> {
    let mut model = Model::load_with(model_path("llama"), &load_options()).unwrap();
    let case = |index: usize| {
        let text = "The ferry left at dawn. ".repeat(index % 7) + &index.to_string().repeat(index % 11);
        let mut request = Request::chat([Message::user(&text)]);
        let most = 8 + index * 5 % 56;
        request.max_tokens = Some(most);
        request.sampling.seed = Some(index as u64);
        request.cache_namespace = None;
        let regular = index.is_multiple_of(5).then_some("root ::= [a-f]{20}");
        request.grammar = regular.map(|grammar| Grammar::gbnf(grammar).unwrap());
        let prompt = model.tokenizer().encode_chat(&[Message::user(&text)], &request.chat).unwrap();
        let messages = json!([{ "role": "user", "content": text }]);
        let mut completion = request.clone();
        completion.prompt = Prompt::Tokens(prompt.clone());
        let [answer, continuation] =
            [request, completion].map(|request| model.generate(&request).unwrap().into_reply().unwrap().text);
        Case {
            body: json!({
                "messages": messages, "input": text, "prompt": prompt,
                "max_tokens": most, "seed": index, "grammar": regular,
            }),
            answer,
            continuation,
        }
    };
    (0..DISTINCT_REQUESTS).map(case).collect()
}

/// Each route, and where the text is in its response and in its events.
const ROUTES: [(&str, &str, &str); 5] = [
    (CHAT, "/choices/0/message/content", "/choices/0/delta/content"),
    ("/v1/completions", "/choices/0/text", "/choices/0/text"),
    ("/v1/responses", "/output/0/content/0/text", "/delta"),
    ("/v1/messages", "/content/0/text", "/delta/text"),
    ("/completion", "/content", "/content"),
];

fn run_one(server: &Running, case: &Case, number: usize) {
    let (path, in_whole, in_event) = ROUTES[number % 5];
    let is_streamed = !number.is_multiple_of(3);
    let prompt = path.contains("completion").then(|| &case.body["prompt"]);
    let body = with(&case.body, json!({ "stream": is_streamed, "prompt": prompt }));
    if (number / 5).is_multiple_of(10) {
        let long = with(&body, json!({ "max_tokens": 300, "ignore_eos": true, "grammar": null }));
        let mut stream = server.send(path, &long);
        // A stream is left after its first events, and another request at once.
        return stream.read_exact(&mut vec![0; if is_streamed { 600 } else { 0 }]).unwrap();
    }
    let response = server.post(path, &body);
    let text = if is_streamed { joined(&response.events(), in_event) } else { joined(&[response.json()], in_whole) };
    let expected = if path != CHAT && prompt.is_some() { &case.continuation } else { &case.answer };
    assert_eq!(&text, expected, "{path} {body}");
}

/// Gives the process's resident memory after each of four rounds.
fn soak(requests: usize) -> Vec<Option<u64>> {
    let cases = cases();
    let next = AtomicUsize::new(0);
    let server = start_with(|_, loading| (loading.sequences, loading.context) = (8, Some(640)));
    let round = |round: usize| {
        let end = requests * round / 4;
        let take =
            || next.try_update(Ordering::Relaxed, Ordering::Relaxed, |next| (next < end).then_some(next + 1)).ok();
        let client =
            || std::iter::from_fn(take).for_each(|number| run_one(&server, &cases[number % cases.len()], number));
        thread::scope(|scope| (0..CLIENTS).for_each(|_| drop(scope.spawn(client))));
        resident_kibibytes()
    };
    let memory = (1..=4).map(round).collect();
    wait_until(|| server.metric("llamacpp:requests_processing") + server.metric("llamacpp:requests_deferred") == 0.0);
    assert!(
        !server.get("/metrics").body.contains("status=\"500") && server.metric("brisq:requests_cancelled_total") > 0.0
    );
    let mut model = server.stop();
    model.clear_cache();
    assert_eq!((model.status().cache_bytes, model.is_idle()), (0, true));
    memory
}

fn resident_kibibytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim_end_matches("kB").trim().parse().ok())
}

#[test]
fn mixed_and_cancelled_requests_get_their_own_answers() {
    soak(200);
}

/// It is the only ignored test here, so the process's memory is its own.
#[test]
#[ignore = "takes a minute"]
fn slow_two_thousand_requests_leave_memory_flat() {
    let memory = soak(2000);
    println!("resident KiB after each 500 requests: {memory:?}");
    match memory[..] {
        [_, Some(half), _, Some(end)] => assert!(end <= half + half / 10),
        _ => println!("skipped the check of memory: this system has no /proc"),
    }
}
