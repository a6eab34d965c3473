//! OpenAI's Chat Completions, Completions and Models.

mod chat;
mod completions;
mod messages;
mod models;

use brisq::Reply;
use serde_json::{Value as Json, json};

use super::answer::Frames;
use super::call::Context;
use super::field::Field;
use super::settings;
use super::wording::{self, BUILD, Header};
use crate::failure::Result;
pub(super) use chat::chat;
pub(super) use completions::completion;
pub(super) use messages::chat_request;
pub(super) use models::{model, models};

/// What surrounds the choices in a completion of either kind.
struct Envelope {
    header: Header,
    choices_per_prompt: usize,
    streams_usage: bool,
}

impl Envelope {
    fn new(context: &Context<'_>, body: &Field<'_>, id_prefix: &str) -> Result<Self> {
        Ok(Self {
            header: Header::new(context, id_prefix),
            choices_per_prompt: settings::choices_per_prompt(body)?,
            streams_usage: body.get("stream_options").get("include_usage").is_true()?,
        })
    }

    fn wrap(&self, object: &str, choices: Vec<Json>) -> Json {
        let Header { id, created, model } = &self.header;
        let mut wrapped =
            json!({ "id": id, "object": object, "created": created, "model": model, "system_fingerprint": BUILD });
        wrapped["choices"] = choices.into();
        wrapped
    }

    /// With usage, in which each prompt counts once.
    fn whole(&self, object: &str, choices: Vec<Json>, replies: &[Reply]) -> Json {
        let prompts = || replies.iter().step_by(self.choices_per_prompt).map(|reply| reply.usage);
        let read: usize = prompts().map(|usage| usage.prompt_tokens).sum();
        let written: usize = replies.iter().map(|reply| reply.usage.generated_tokens).sum();
        let thought: usize = replies.iter().map(|reply| reply.usage.reasoning_tokens).sum();
        let mut whole = self.wrap(object, choices);
        whole["usage"] = json!({
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
            "completion_tokens_details": { "reasoning_tokens": thought },
            "prompt_tokens_details": { "cached_tokens": prompts().map(|usage| usage.cached_tokens).sum::<usize>() },
        });
        whole["timings"] = replies.first().map(wording::timings).into();
        whole
    }

    /// A chunk of a stream. `ended` is the choice's reply if this is its last.
    fn send(&self, object: &str, choice: Json, ended: Option<&Reply>, frames: &mut Frames) {
        let mut chunk = self.wrap(object, vec![choice]);
        if let Some(reply) = ended {
            chunk["choices"][0]["finish_reason"] = finish_reason(reply).into();
            chunk["timings"] = wording::timings(reply);
        }
        frames.data(chunk);
    }

    fn close(&self, object: &str, replies: &[Reply], frames: &mut Frames) {
        if self.streams_usage {
            frames.data(self.whole(object, Vec::new(), replies));
        }
        frames.data("[DONE]");
    }
}

fn finish_reason(reply: &Reply) -> &'static str {
    match (wording::is_cut(reply), reply.tool_calls.is_empty()) {
        (true, _) => "length",
        (_, true) => "stop",
        _ => "tool_calls",
    }
}
