//! `/v1/completions`.

use brisq::{Event, Prompt, Reply, Request, Token};
use serde_json::{Map, Value as Json, json};

use super::{Envelope, finish_reason};
use crate::api::common::{self, Logprobs};
use crate::api::field::Field;
use crate::api::generate::{Responder, SseEvents};
use crate::api::post::Context;
use crate::api::{llama, settings};
use crate::api_error::{ApiError, Dialect, Result};
use crate::engine::Update;
use crate::limits;

const OBJECT: &str = "text_completion";

pub(in crate::api) struct Completion {
    envelope: Envelope,
    logprobs: Option<Logprobs>,
    /// For each choice, the prompt that `echo` asks for. It is empty once it has been streamed.
    echoes: Vec<String>,
    /// For each choice, the characters that have been streamed.
    offsets: Vec<usize>,
}

pub(in crate::api) fn completion(context: &Context<'_>, body: &Field<'_>) -> Result<(Vec<Request>, Completion)> {
    let tokenizer = &context.model.tokenizer;
    let envelope = Envelope::new(context, body, "cmpl-")?;
    body.get("suffix").refuse_unless("")?;
    body.get("best_of").refuse_unless(envelope.choices_per_prompt)?;
    let mut request = settings::read(context, body)?;
    request.logprobs = match body.first_of(&["logprobs", "n_probs"]) {
        Field { json: Json::Bool(is_wanted), .. } => is_wanted.then_some(0),
        count => count.count(0, limits::TOP_LOGPROBS)?,
    };
    let is_echoed = body.get("echo").is_true()?;
    if is_echoed && request.logprobs.is_some() {
        return Err(body.get("echo").invalid("can't be given with `logprobs`: those of a prompt are not supported"));
    }
    let choices = settings::choices(context, body, &request, llama::prompts(context.model, &body.get("prompt"))?)?;
    let echo = |choice: &Request| match &choice.prompt {
        Prompt::Text(text) if is_echoed => Ok(text.clone()),
        Prompt::Tokens(tokens) if is_echoed => {
            let text = tokenizer.decode(tokens);
            context.reservation.grow(text.len())?;
            Ok(text)
        }
        _ => Ok(String::new()),
    };
    let echoes = choices.iter().map(echo).collect::<Result<_>>()?;
    let offsets = vec![0; choices.len()];
    let logprobs = Logprobs::if_asked(context, &request);
    Ok((choices, Completion { envelope, logprobs, echoes, offsets }))
}

impl Completion {
    /// The log-probabilities in OpenAI's four lists, and under `content` in llama-server's form. `offset` counts the
    /// characters so far.
    fn logprobs(&self, tokens: &[Token], offset: &mut usize) -> Json {
        let Some(logprobs) = &self.logprobs else { return Json::Null };
        let entries = logprobs.entries(tokens);
        let column = |key: &str| Vec::from_iter(entries.iter().map(|entry| &entry[key]));
        let alternatives = entries.iter().map(|entry| {
            let tops = entry["top_logprobs"].as_array().into_iter().flatten().rev();
            Map::from_iter(tops.map(|top| (top["token"].as_str().unwrap_or_default().into(), top["logprob"].clone())))
        });
        let offsets = logprobs.of_text(tokens).map(|token| {
            let start = *offset;
            // Every byte of UTF-8 starts a character, except those of the form 10xxxxxx.
            *offset += logprobs.tokenizer.token_bytes(token.id).iter().filter(|&&byte| byte & 0xC0 != 0x80).count();
            start
        });
        json!({
            "tokens": column("token"),
            "token_logprobs": column("logprob"),
            "top_logprobs": Vec::from_iter(alternatives),
            "text_offset": Vec::from_iter(offsets),
            "content": entries,
        })
    }
}

impl Responder for Completion {
    fn response(&self, replies: &[Reply]) -> Json {
        let choice = |(index, reply): (usize, &Reply)| {
            let text = self.echoes[index].clone() + &reply.text;
            let logprobs = self.logprobs(&reply.tokens, &mut 0);
            json!({ "index": index, "text": text, "logprobs": logprobs, "finish_reason": finish_reason(reply) })
        };
        self.envelope.whole(OBJECT, replies.iter().enumerate().map(choice).collect(), replies)
    }

    fn stream_update(&mut self, update: &Update, reply: &Reply, events: &mut SseEvents) {
        let index = update.choice;
        let mut offset = self.offsets[index];
        let text = std::mem::take(&mut self.echoes[index]) + common::new_text(update);
        let logprobs = self.logprobs(&update.tokens, &mut offset);
        self.offsets[index] = offset;
        let choice = json!({ "index": index, "text": text, "logprobs": logprobs, "finish_reason": null });
        self.envelope.send(OBJECT, choice, matches!(update.event, Event::Done(..)).then_some(reply), events);
    }

    fn end_stream(&mut self, replies: &[Reply], events: &mut SseEvents) {
        self.envelope.close(OBJECT, replies, events);
    }

    fn fail_stream(&mut self, error: &ApiError, events: &mut SseEvents) {
        events.data(error.to_json(Dialect::OpenAi));
    }
}
