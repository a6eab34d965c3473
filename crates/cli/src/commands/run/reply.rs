//! Printing a reply as it comes.

use std::fmt;

use anyhow::Result;
use brisq::{Event, Finish, Model, Reply, Request, Usage};

use crate::console;
use crate::interrupt::Interrupt;

/// The answer goes to standard output, and what the model thinks first to standard error.
pub(super) fn stream(model: &mut Model, request: &Request, interrupt: Option<&Interrupt>) -> Result<Reply> {
    let mut stream = model.generate(request)?;
    let mut reply = Reply::default();
    let mut is_thinking = false;
    let mut bar = None;
    while let Some(event) = stream.next() {
        let event = event?;
        match event {
            Event::ImageProgress { done, total, .. } => {
                log::info!("images: {done} of {total} tiles encoded");
                bar.get_or_insert_with(|| console::Progress::of("tiles")).show("Encoding", done as u64, total as u64);
            }
            Event::Progress { .. } => {}
            _ => bar = None,
        }
        if matches!(event, Event::Text(_) | Event::Done(..)) && std::mem::take(&mut is_thinking) {
            console::aside("\n\n");
        }
        match &event {
            Event::Text(text) => console::print(text)?,
            Event::Reasoning(text) => {
                is_thinking = true;
                console::aside(text);
            }
            Event::ToolCall(call) => console::print_line(format_args!("{}({})", call.name, call.arguments))?,
            _ => {}
        }
        reply.push(event);
        if interrupt.is_some_and(Interrupt::happened) {
            stream.cancel();
        }
    }
    drop(stream);
    if !reply.text.ends_with('\n') {
        console::print("\n")?;
    }
    log_speed(&reply.usage);
    check_form(&reply, request, model.context())?;
    match reply.finish {
        Finish::ContextFull => log::warn!("the reply stops here, as the context of {} tokens is full", model.context()),
        Finish::MaxTokens if is_still_thinking(&reply) => {
            log::warn!("the model was still thinking; raise -n, or add --reasoning off");
        }
        _ => {}
    }
    Ok(reply)
}

/// An answer that had to take a form was ended early, for this reason.
#[derive(Debug)]
pub(super) struct CutOff(String);

impl fmt::Display for CutOff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the answer is unfinished: {}", self.0)
    }
}

impl std::error::Error for CutOff {}

/// A program would read an answer that has a form, so the start of one must not pass for a success.
fn check_form(reply: &Reply, request: &Request, context: usize) -> Result<(), CutOff> {
    let Some(grammar) = &request.grammar else { return Ok(()) };
    let mut reason = match &reply.finish {
        Finish::MaxTokens => format!("-n cut it off at {} tokens; raise -n", reply.usage.generated_tokens),
        Finish::ContextFull => format!("the context of {context} tokens is full; raise -c, or shorten the prompt"),
        // A stop string is an ending that the user chose, so it is enough that what comes before it has the form.
        Finish::Stop(stop) if !grammar.matches(&reply.text) => format!("-r {stop:?} cut it off; leave that out"),
        _ => return Ok(()),
    };
    if is_still_thinking(reply) {
        reason += ", or add --reasoning off";
    }
    Err(CutOff(reason))
}

fn is_still_thinking(reply: &Reply) -> bool {
    reply.text.is_empty() && !reply.reasoning.is_empty()
}

fn log_speed(usage: &Usage) {
    if !console::style().timings {
        return;
    }
    let Usage { prompt_tokens, cached_tokens, generated_tokens, drafted_tokens, accepted_tokens, .. } = *usage;
    let rate = |tokens: usize, time: std::time::Duration| tokens as f64 / time.as_secs_f64().max(1e-9);
    let reading = rate(prompt_tokens.saturating_sub(cached_tokens), usage.prompt_time);
    // The first token comes with the prompt.
    let writing = rate(generated_tokens.saturating_sub(1), usage.generation_time);
    log::info!("prompt: {prompt_tokens} tokens, {cached_tokens} cached, {reading:.1} tokens/s");
    log::info!("reply: {generated_tokens} tokens, {writing:.1} tokens/s");
    if drafted_tokens > 0 {
        log::info!("speculation: {accepted_tokens} of {drafted_tokens} guesses were right");
    }
}
