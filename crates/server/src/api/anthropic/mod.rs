//! Anthropic's Messages API.

mod messages;

use brisq::{Event, Finish, Reply, Request};
use serde_json::{Value as Json, json};

use super::answer::{Answer, Frames};
use super::call::Context;
use super::field::Field;
use super::wording::{self, Header};
use crate::engine::Update;
use crate::failure::{Dialect, Failure, Result};
pub(super) use messages::request;

pub(super) struct Message {
    header: Header,
    /// The first event of the block that is being streamed.
    open: Option<Event>,
    closed: usize,
}

pub(super) fn message(context: &Context<'_>, body: &Field<'_>) -> Result<(Vec<Request>, Message)> {
    Ok((vec![request(context, body)?], Message { header: Header::new(context, "msg_"), open: None, closed: 0 }))
}

impl Message {
    fn object(&self, content: Vec<Json>, reply: &Reply) -> Json {
        json!({
            "id": self.header.id,
            "type": "message",
            "role": "assistant",
            "model": self.header.model,
            "content": content,
            "stop_reason": null,
            "stop_sequence": null,
            "usage": usage(reply),
        })
    }

    fn close_block(&mut self, frames: &mut Frames) {
        if self.open.take().is_some() {
            frames.event(&json!({ "type": "content_block_stop", "index": self.closed }));
            self.closed += 1;
        }
    }
}

impl Answer for Message {
    fn whole(&self, replies: &[Reply]) -> Json {
        let reply = &replies[0];
        let mut message = self.object(wording::parts(reply).map(|part| block(&part, true)).collect(), reply);
        (message["stop_reason"], message["stop_sequence"]) = ending(reply);
        message
    }

    fn open(&mut self, replies: &[Reply], frames: &mut Frames) {
        frames.event(&json!({ "type": "message_start", "message": self.object(Vec::new(), &replies[0]) }));
    }

    fn update(&mut self, update: &Update, _: &Reply, frames: &mut Frames) {
        let delta = match &update.event {
            Event::Text(text) => json!({ "type": "text_delta", "text": text }),
            Event::Reasoning(text) => json!({ "type": "thinking_delta", "thinking": text }),
            Event::ToolCall(call) => json!({ "type": "input_json_delta", "partial_json": call.arguments }),
            _ => return,
        };
        if !self.open.as_ref().is_some_and(|open| wording::continues(open, &update.event)) {
            self.close_block(frames);
            let block = block(self.open.insert(update.event.clone()), false);
            frames.event(&json!({ "type": "content_block_start", "index": self.closed, "content_block": block }));
        }
        frames.event(&json!({ "type": "content_block_delta", "index": self.closed, "delta": delta }));
    }

    fn close(&mut self, replies: &[Reply], frames: &mut Frames) {
        self.close_block(frames);
        let (reason, sequence) = ending(&replies[0]);
        let delta = json!({ "stop_reason": reason, "stop_sequence": sequence });
        frames.event(&json!({ "type": "message_delta", "delta": delta, "usage": usage(&replies[0]) }));
        frames.event(&json!({ "type": "message_stop" }));
    }

    fn fail(&mut self, failure: &Failure, frames: &mut Frames) {
        frames.event(&failure.to_json(Dialect::Anthropic));
    }
}

/// The block for a part of a reply, with its content or as a stream opens it.
fn block(part: &Event, is_filled: bool) -> Json {
    let content = |text| if is_filled { text } else { "" };
    match part {
        Event::Reasoning(text) => json!({ "type": "thinking", "thinking": content(text), "signature": "" }),
        Event::ToolCall(call) => {
            let input = serde_json::from_str(content(&call.arguments)).unwrap_or_else(|_| json!({}));
            json!({ "type": "tool_use", "id": call.id, "name": call.name, "input": input })
        }
        Event::Text(text) => json!({ "type": "text", "text": content(text) }),
        _ => Json::Null,
    }
}

/// The reason for a reply's end, and its stop string.
fn ending(reply: &Reply) -> (Json, Json) {
    let reason = match &reply.finish {
        Finish::MaxTokens => "max_tokens",
        Finish::ContextFull => "model_context_window_exceeded",
        _ if !reply.tool_calls.is_empty() => "tool_use",
        Finish::Stop(stop) => return ("stop_sequence".into(), stop.as_str().into()),
        _ => "end_turn",
    };
    (reason.into(), Json::Null)
}

fn usage(Reply { usage, .. }: &Reply) -> Json {
    json!({
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.generated_tokens,
    })
}
