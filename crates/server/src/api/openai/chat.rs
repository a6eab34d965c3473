//! `/v1/chat/completions`.

use brisq::{Event, Prompt, Reply, Request, Token, ToolCall};
use serde_json::{Value as Json, json};

use super::{Envelope, chat_request, finish_reason};
use crate::api::answer::{Answer, Frames};
use crate::api::call::Context;
use crate::api::field::Field;
use crate::api::settings;
use crate::api::wording::Logprobs;
use crate::engine::Update;
use crate::failure::{Dialect, Failure, Result};

const CHUNK: &str = "chat.completion.chunk";

pub(in crate::api) struct Chat {
    envelope: Envelope,
    logprobs: Option<Logprobs>,
    /// Whether each choice has sent its role.
    has_begun: Vec<bool>,
}

pub(in crate::api) fn chat(context: &Context<'_>, body: &Field<'_>) -> Result<(Vec<Request>, Chat)> {
    let mut request = chat_request(context, body)?;
    // Each choice copies the settings and the prompt, which may be huge, so it mustn't be in both.
    let prompt = std::mem::replace(&mut request.prompt, Prompt::Tokens(Vec::new()));
    let choices = settings::choices(context, body, &request, vec![prompt])?;
    let logprobs = Logprobs::if_asked(context, &request);
    let has_begun = vec![false; choices.len()];
    Ok((choices, Chat { envelope: Envelope::new(context, body, "chatcmpl-")?, logprobs, has_begun }))
}

impl Chat {
    fn logprobs(&self, tokens: &[Token]) -> Json {
        self.logprobs.as_ref().map(|logprobs| json!({ "content": logprobs.entries(tokens), "refusal": null })).into()
    }

    fn send(&self, index: usize, delta: Json, logprobs: Json, ended: Option<&Reply>, frames: &mut Frames) {
        let choice = json!({ "index": index, "delta": delta, "logprobs": logprobs, "finish_reason": null });
        self.envelope.send(CHUNK, choice, ended, frames);
    }
}

impl Answer for Chat {
    fn whole(&self, replies: &[Reply]) -> Json {
        let choice = |(index, reply): (usize, &Reply)| {
            let content = Some(&reply.text).filter(|text| !text.is_empty() || reply.tool_calls.is_empty());
            let mut message = json!({ "role": "assistant", "content": content });
            if !reply.reasoning.is_empty() {
                message["reasoning_content"] = reply.reasoning.as_str().into();
            }
            if !reply.tool_calls.is_empty() {
                message["tool_calls"] = reply.tool_calls.iter().map(tool_call).collect();
            }
            let mut choice = json!({ "index": index, "message": message, "finish_reason": finish_reason(reply) });
            choice["logprobs"] = self.logprobs(&reply.tokens);
            choice
        };
        self.envelope.whole("chat.completion", replies.iter().enumerate().map(choice).collect(), replies)
    }

    fn update(&mut self, update: &Update, reply: &Reply, frames: &mut Frames) {
        // Not before the first token: load tests take the first chunk for that.
        if !std::mem::replace(&mut self.has_begun[update.choice], true) {
            let content = (!matches!(update.event, Event::ToolCall(_))).then_some("");
            self.send(update.choice, json!({ "role": "assistant", "content": content }), Json::Null, None, frames);
        }
        let (delta, ended) = match &update.event {
            Event::Text(text) => (json!({ "content": text }), None),
            Event::Reasoning(text) => (json!({ "reasoning_content": text }), None),
            Event::ToolCall(call) => {
                let mut call = tool_call(call);
                call["index"] = (reply.tool_calls.len() - 1).into();
                (json!({ "tool_calls": [call] }), None)
            }
            Event::Done(..) => (json!({}), Some(reply)),
            _ => return,
        };
        self.send(update.choice, delta, self.logprobs(&update.tokens), ended, frames);
    }

    fn close(&mut self, replies: &[Reply], frames: &mut Frames) {
        self.envelope.close(CHUNK, replies, frames);
    }

    fn fail(&mut self, failure: &Failure, frames: &mut Frames) {
        frames.data(failure.to_json(Dialect::OpenAi));
    }
}

fn tool_call(call: &ToolCall) -> Json {
    json!({ "id": call.id, "type": "function", "function": { "name": call.name, "arguments": call.arguments } })
}
