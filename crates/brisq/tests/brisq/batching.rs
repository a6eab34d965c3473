//! Many requests at once.

use std::collections::BTreeMap;

use brisq::{Event, Finish, LoadOptions, Prompt, Reply, Request, RequestId, Speculation};

use crate::support::*;

const CONTEXT: usize = 224;
const REQUESTS: usize = 24;

/// A request that goes on from some part of an earlier one, or of its reply.
fn random_request(dice: &mut Dice, earlier: &BTreeMap<RequestId, (Request, Reply)>) -> Request {
    let mut tokens = match earlier.values().nth(dice.roll(0..earlier.len() + 1)) {
        Some((Request { prompt: Prompt::Tokens(prompt), .. }, reply)) => [prompt.clone(), ids(reply)].concat(),
        _ => Vec::new(),
    };
    tokens.truncate([dice.roll(0..150), 64, 150][dice.roll(0..3)]);
    let new = dice.roll(usize::from(tokens.is_empty())..50);
    tokens.extend(dice.tokens(new));
    let mut request = request(Prompt::Tokens(tokens), dice.roll(0..90), dice.0);
    // A narrow choice makes text repeat, which gives lookup something to find.
    request.sampling.logit_bias = Vec::from_iter((dice.roll(0..2) == 0).then_some((7, 9.0)));
    request
}

/// Submits and cancels at random, in a pool that is too small for all, and says how often a request was paused.
fn run_random_schedule(name: &str, seed: u64, change: impl FnOnce(&mut LoadOptions)) -> usize {
    let mut dice = Dice(seed);
    let mut model = load(name, |options| {
        options.context = Some(CONTEXT);
        options.batch = Some([5, 33, 64][dice.roll(0..3)]);
        options.prefix_cache_bytes = [1, 1 << 30][dice.roll(0..2)];
        change(options);
    });
    let mut all = BTreeMap::new();
    let mut pauses = 0;
    while all.len() < REQUESTS || !model.is_idle() {
        if all.len() < REQUESTS && dice.roll(0..4) == 0 {
            let request = random_request(&mut dice, &all);
            all.insert(model.submit(&request).unwrap(), (request, Reply::default()));
        }
        if let Some(&id) = all.keys().nth(dice.roll(0..REQUESTS * 20)) {
            model.cancel(id);
        }
        let waiting = model.status().waiting;
        for (id, event) in model.step() {
            all.get_mut(&id).unwrap().1.push(event.unwrap());
        }
        pauses += model.status().waiting.saturating_sub(waiting);
    }
    model.clear_cache();
    assert_eq!(model.status().cache_bytes, 0, "{name}, seed {seed}");

    let mut alone = load(name, |options| options.context = Some(CONTEXT));
    for (request, reply) in all.values() {
        let expected = fresh_reply(&mut alone, request);
        assert!(expected.tokens.starts_with(&reply.tokens), "{name}, seed {seed}");
        assert_eq!(reply.usage.prompt_tokens, expected.usage.prompt_tokens);
        if reply.finish != Finish::Cancelled {
            assert_eq!((&reply.text, &reply.finish), (&expected.text, &expected.finish), "{name}, seed {seed}");
            assert_eq!(reply.tokens.len(), expected.tokens.len());
        }
    }
    pauses
}

fn run_random_schedules(name: &str) {
    let seeds = std::env::var("BRISQ_TEST_SEEDS").map_or(3, |count| count.parse().unwrap());
    let speculation = |seed| match seed % 3 {
        0 => Speculation::Off,
        1 => Speculation::Lookup,
        _ => Speculation::Draft(path("gemma3")),
    };
    let run = |seed| run_random_schedule(name, seed, |options| options.speculation = speculation(seed));
    assert!((0..seeds).map(run).sum::<usize>() > 0, "the pool was never full");

    // The second run finds the first one's prompts on disk.
    for seed in 0..seeds.div_ceil(3) {
        let folder = tempfile::tempdir().unwrap();
        for _ in 0..2 {
            run_random_schedule(name, seed, |options| options.cache_dir = Some(folder.path().into()));
        }
    }
}

#[test]
fn random_schedules_with_full_attention() {
    run_random_schedules("llama");
}

#[test]
fn random_schedules_with_sliding_windows() {
    run_random_schedules("gemma4");
}

#[test]
fn random_schedules_with_recurrent_state() {
    run_random_schedules("qwen35");
}

#[test]
fn a_long_prompt_does_not_stall_a_stream() {
    let mut model = load("llama", |options| options.batch = Some(21));
    let stream = model.submit(&request(Prompt::Text("A".into()), 50, 0)).unwrap();
    model.step().for_each(drop);
    let long = model.submit(&request(Prompt::Tokens(Dice(1).tokens(101)), 1, 0)).unwrap();
    for step in 1..=5 {
        let events: Vec<_> = model.step().map(|(id, event)| (id, event.unwrap())).collect();
        assert!(matches!(events[0], (id, Event::Token(_)) if id == stream));
        let Some(&(id, Event::Progress { done, total, .. })) = events.last() else { panic!("{events:?}") };
        assert_eq!((id, done, total), (long, step * 20, 101));
    }
}

/// How far each request's prompt gets in one step. One that gives a token is done.
fn progress(model: &mut brisq::Model) -> BTreeMap<RequestId, usize> {
    let reached = |(id, event): (RequestId, brisq::Result<Event>)| match event.unwrap() {
        Event::Progress { done, .. } => Some((id, done)),
        Event::Token(_) => Some((id, DONE)),
        _ => None,
    };
    model.step().filter_map(reached).collect()
}

const DONE: usize = usize::MAX;

fn submit(model: &mut brisq::Model, dice: &mut Dice, prompt_len: usize, reply_len: usize) -> RequestId {
    model.submit(&request(Prompt::Tokens(dice.tokens(prompt_len)), reply_len, 0)).unwrap()
}

#[test]
fn a_short_request_passes_long_prompts_that_run_or_wait() {
    // In the smaller pool, the second long prompt waits for memory.
    for (context, long_len, batch) in [(4096, 400, 128), (512, 400, 128), (512, 360, 256)] {
        let mut model = load("llama", |options| (options.context, options.batch) = (Some(context), Some(batch)));
        let mut dice = Dice(1);
        let long = [(); 5].map(|()| submit(&mut model, &mut dice, long_len, 1));
        assert_eq!(progress(&mut model)[&long[0]], batch);
        let short = submit(&mut model, &mut dice, 5, 1);
        let reached = progress(&mut model);
        assert_eq!(reached[&short], DONE);
        assert_eq!(reached[&long[0]], batch + 32 - 5);
    }
}

#[test]
fn steps_are_short_only_while_a_stream_waits() {
    let mut model = load("llama", |options| options.batch = Some(128));
    let mut dice = Dice(1);
    submit(&mut model, &mut dice, 3, 3);
    progress(&mut model);
    let long = submit(&mut model, &mut dice, 400, 1);
    assert_eq!([(); 3].map(|()| progress(&mut model)[&long]), [31, 62, 62 + 128]);
}

#[test]
fn short_requests_do_not_starve_a_long_prompt() {
    let mut model = load("llama", |options| (options.context, options.batch) = (Some(1024), Some(32)));
    let mut dice = Dice(1);
    let long = submit(&mut model, &mut dice, 320, 1);
    let is_done = |_| {
        submit(&mut model, &mut dice, 32, 1);
        progress(&mut model).get(&long) == Some(&DONE)
    };
    assert!((0..320 / 8).any(is_done));
}

#[test]
fn a_batch_keeps_its_order_and_its_errors_apart() {
    let mut model = load("llama", |options| options.sequences = 2);
    let requests = [("A ferry", 9), ("", 3), ("The tide", 2), ("Gulls", 5)];
    let requests = requests.map(|(text, count)| request(Prompt::Text(text.into()), count, 1));
    let replies = model.generate_all(&requests);
    assert!(replies[1].is_err() && model.is_idle());
    for index in [0, 2, 3] {
        assert_eq!(replies[index].as_ref().unwrap().tokens, fresh_reply(&mut model, &requests[index]).tokens);
    }
}

#[test]
fn a_batch_leaves_the_events_of_other_requests() {
    let mut model = load("llama", |_| {});
    let other = request(Prompt::Text("A".into()), 3, 0);
    let id = model.submit(&other).unwrap();
    assert_eq!(model.generate_all(&[request(Prompt::Text("B".into()), 9, 0)])[0].as_ref().unwrap().tokens.len(), 9);
    let mut left = Reply::default();
    model.step().filter(|event| event.0 == id).for_each(|(_, event)| left.push(event.unwrap()));
    assert_eq!((left.tokens, left.finish), (fresh_reply(&mut model, &other).tokens, Finish::MaxTokens));
}

#[test]
fn a_dropped_stream_frees_its_place() {
    let mut model = load("llama", |options| options.prefix_cache_bytes = 0);
    assert_eq!(model.generate(&request(Prompt::Text("A".into()), 50, 0)).unwrap().take(3).count(), 3);
    assert!(model.is_idle());
    assert_eq!(model.status().cache_bytes, 0);
}
