//! One reply: its text, and how it ends.

use brisq::{EncodeOptions, ErrorKind, Event, Finish, Input, Message, Prompt, Request};

use crate::support::*;

const END_OF_TURN: u32 = 2;

fn text_request(count: usize, seed: u64) -> Request {
    request(Prompt::Text("A ferry leaves".into()), count, seed)
}

#[test]
fn a_greedy_reply_takes_the_highest_logits() {
    let mut model = load("llama", |_| {});
    let mut request = text_request(20, 0);
    request.sampling.temperature = Some(0.0);
    request.sampling.ignore_eos = false;
    let reply = reply(&mut model, &request);
    assert_eq!(reply.text, model.tokenizer().decode(&ids(&reply)));
    assert_eq!((reply.finish.clone(), reply.usage.generated_tokens), (Finish::MaxTokens, 20));

    let tokens = [model.tokenizer().encode("A ferry leaves", EncodeOptions::RAW_PROMPT), ids(&reply)].concat();
    let input = Input::new(0, &tokens).with_logits(reply.usage.prompt_tokens - 1..tokens.len() - 1);
    let mut best = Vec::new();
    let visit =
        |_, _, logits: &[f32]| best.extend((0..320).max_by(|&a, &b| logits[a as usize].total_cmp(&logits[b as usize])));
    model.evaluator().unwrap().evaluate(&[input], visit).unwrap();
    assert_eq!(ids(&reply), best);
}

#[test]
fn a_seed_repeats_and_another_differs() {
    let mut model = load("llama", |_| {});
    let [first, again, other] = [1, 1, 2].map(|seed| ids(&reply(&mut model, &text_request(12, seed))));
    assert!(first == again && first != other);
}

#[test]
fn an_ending_token_ends_the_reply_unless_it_is_ignored() {
    let mut model = load("llama", |_| {});
    let mut request = text_request(6, 0);
    request.sampling.logit_bias = vec![(END_OF_TURN, 50.0)];
    assert!(!ids(&reply(&mut model, &request)).contains(&END_OF_TURN));
    request.sampling.ignore_eos = false;
    let reply = reply(&mut model, &request);
    assert_eq!((ids(&reply), &*reply.text, reply.finish), (vec![END_OF_TURN], "", Finish::End));
}

#[test]
fn a_stop_string_is_cut_off_and_its_start_alone_is_not() {
    let mut model = load("llama", |_| {});
    let mut request = text_request(3, 0);
    request.sampling.logit_bias = vec![(model.tokenizer().encode(" the", EncodeOptions::PLAIN)[0], 50.0)];
    let mut with_stop = |stop: &str| {
        request.stop = vec![stop.into()];
        let reply = reply(&mut model, &request);
        (reply.text, reply.finish)
    };
    assert_eq!(with_stop("e t"), (" th".into(), Finish::Stop("e t".into())));
    assert_eq!(with_stop("the end"), (" the the the".into(), Finish::MaxTokens));
}

#[test]
fn the_context_bounds_prompt_and_reply() {
    let mut model = load("llama", |options| options.context = Some(40));
    for len in [33, 40] {
        let reply = reply(&mut model, &request(Prompt::Tokens(vec![5; len]), 100, 0));
        assert_eq!((reply.tokens.len(), reply.finish), (40 - len, Finish::ContextFull));
    }
    let error = model.submit(&Request::new(Prompt::Tokens(vec![5; 41]))).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ContextExceeded);
    assert!(error.to_string().contains("41 tokens") && error.to_string().contains("40"));
    assert_eq!(model.submit(&Request::new(Prompt::Tokens(vec![320]))).unwrap_err().kind(), ErrorKind::Invalid);
}

#[test]
fn the_smallest_contexts_and_replies_work() {
    for name in MEMORY_KINDS {
        for (context, most, expected) in
            [(1, 0, Finish::MaxTokens), (1, 9, Finish::ContextFull), (2, 1, Finish::MaxTokens)]
        {
            let mut model = load(name, |options| options.context = Some(context));
            let reply = reply(&mut model, &request(Prompt::Tokens(vec![5]), most, 0));
            assert_eq!((reply.tokens.len(), reply.finish), (context - 1, expected), "{name}");
        }
    }
}

#[test]
fn a_token_past_the_tokenizers_end_has_no_text() {
    let tokenizer = brisq::Tokenizer::open(path("llama"), &Default::default()).unwrap();
    assert!(tokenizer.decode(&[320, u32::MAX]).is_empty() && tokenizer.token_bytes(320).is_empty());
}

#[test]
fn a_cancelled_stream_still_tells_its_usage() {
    let mut model = load("llama", |_| {});
    let mut stream = model.generate(&text_request(50, 0)).unwrap();
    assert!(matches!(stream.next(), Some(Ok(Event::Token(_)))));
    stream.cancel();
    assert!(matches!(stream.last(), Some(Ok(Event::Done(Finish::Cancelled, usage))) if usage.generated_tokens == 1));
}

#[test]
fn a_broken_template_fails_chats_only() {
    let mut model = load("llama", |options| options.chat_template = Some("{% for %}".into()));
    assert!(model.chat([Message::user("Hello")]).unwrap_err().to_string().contains("template"));
    assert_eq!(reply(&mut model, &text_request(2, 0)).tokens.len(), 2);
}

#[test]
fn an_open_reasoning_block_is_no_part_of_the_answer() {
    let mut model = load("llama", |options| options.chat_template = Some("{{ messages[0].content }}<think>".into()));
    let mut request = request(Prompt::Chat(vec![Message::user("Hello")]), 2, 0);
    request.sampling.logit_bias = vec![(model.tokenizer().encode("a", EncodeOptions::PLAIN)[0], 50.0)];
    let thought = reply(&mut model, &request);
    assert_eq!((&*thought.reasoning, &*thought.text), ("aa", ""));
    request.chat.thinking = Some(false);
    let answer = reply(&mut model, &request);
    assert_eq!((&*answer.reasoning, &*answer.text), ("", "aa"));
}
