//! One model for many threads.

use std::thread;

use brisq::{ErrorKind, Event, Finish, Prompt, Reply, SharedModel, SharedStream};

use crate::support::{Dice, fresh_reply, load, request};

fn gather(stream: SharedStream) -> Reply {
    let mut reply = Reply::default();
    for event in stream {
        reply.push(event.unwrap());
    }
    reply
}

#[test]
fn threads_get_the_replies_that_they_would_get_alone() {
    let mut model = load("llama", |options| options.sequences = 2);
    let mut dice = Dice(1);
    let requests = [0, 1, 2, 3, 4].map(|seed| request(Prompt::Tokens(dice.tokens(9)), 20, seed));
    let expected = requests.each_ref().map(|request| fresh_reply(&mut model, request).tokens);
    let shared = &SharedModel::new(model).unwrap();
    let replies = thread::scope(|scope| {
        let threads = requests.each_ref().map(|request| scope.spawn(move || gather(shared.generate(request).unwrap())));
        threads.map(|thread| thread.join().unwrap().tokens)
    });
    assert_eq!(replies, expected);
    let refusal = shared.generate(&request(Prompt::Tokens(vec![5; shared.context() + 1]), 1, 0)).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::ContextExceeded);
}

#[test]
fn a_cancelled_stream_ends_with_its_next_event_and_any_stream_outlives_its_model() {
    let shared = SharedModel::new(load("llama", |options| options.sequences = 1)).unwrap();
    let start = |count| shared.generate(&request(Prompt::Text("Once".into()), count, 0)).unwrap();
    let mut cancelled = start(200);
    let dropped = start(200);
    let kept = start(3);
    drop((dropped, shared));
    assert!(matches!(cancelled.next(), Some(Ok(Event::Token(_)))));
    cancelled.canceller().cancel();
    assert!(matches!(Vec::from_iter(cancelled)[..], [Ok(Event::Done(Finish::Cancelled, _))]));
    assert_eq!(gather(kept).tokens.len(), 3);
}
