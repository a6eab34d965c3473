//! `/v1/completions`.

use brisq::{Event, Prompt, Reply, Request, Token};
use serde_json::{Map, Value as Json, json};

use super::{Envelope, finish_reason};
use crate::api::answer::{Answer, Frames};
use crate::api::call::Context;
use crate::api::field::Field;
use crate::api::wording::{self, Logprobs};
use crate::api::{llama, settings};
use crate::engine::Update;
use crate::failure::{Dialect, Failure, Result};
use crate::limits;

const OBJECT: &str = "text_completion";

pub(in crate::api) struct Completion {
    envelope: Envelope,
    logprobs: Option<Logprobs>,
    /// For each choice, the prompt if it is to be repeated and hasn't been.
    echoes: Vec<String>,
    /// For each choice, the characters that have been streamed.
    offsets: Vec<usize>,
}

pub(in crate::api) fn completion(context: &Context<'_>, body: &Field<'_>) -> Result<(Vec<Request>, Completion)> {
    let (tokenizer, envelope) = (&context.model.tokenizer, Envelope::new(context, body, "cmpl-")?);
    body.get("suffix").refuse_unless("")?;
    body.get("best_of").refuse_unless(envelope.choices_per_prompt)?;
    let mut request = settings::read(context, body)?;
    request.logprobs = match body.any(&["logprobs", "n_probs"]) {
        Field { json: Json::Bool(is_wanted), .. } => is_wanted.then_some(0),
        count => count.count(0, limits::ALTERNATIVES)?,
    };
    let echoes = body.get("echo").is_true()?;
    if echoes && request.logprobs.is_some() {
        return Err(body.get("echo").invalid("can't be given with `logprobs`: those of a prompt are not supported"));
    }
    let choices = settings::choices(context, body, &request, llama::prompts(context.model, &body.get("prompt"))?)?;
    let echo = |choice: &Request| match &choice.prompt {
        Prompt::Text(text) if echoes => Ok(text.clone()),
        Prompt::Tokens(tokens) if echoes => {
            let text = tokenizer.decode(tokens);
            context.share.grow(text.len()).map(|()| text)
        }
        _ => Ok(String::new()),
    };
    let (echoes, offsets) = (choices.iter().map(echo).collect::<Result<_>>()?, vec![0; choices.len()]);
    let logprobs = Logprobs::if_asked(context, &request);
    Ok((choices, Completion { envelope, logprobs, echoes, offsets }))
}

impl Completion {
    /// OpenAI's lists, and as `content` llama-server's. `offset` counts the characters so far.
    fn logprobs(&self, tokens: &[Token], offset: &mut usize) -> Json {
        let Some(logprobs) = &self.logprobs else { return Json::Null };
        let entries = logprobs.entries(tokens);
        let column = |key: &str| Vec::from_iter(entries.iter().map(|entry| &entry[key]));
        let alternatives = entries.iter().map(|entry| {
            let tops = entry["top_logprobs"].as_array().into_iter().flatten().rev();
            Map::from_iter(tops.map(|top| (top["token"].as_str().unwrap_or_default().into(), top["logprob"].clone())))
        });
        let offsets = logprobs.of_text(tokens).map(|token| {
            let starts = logprobs.0.token_bytes(token.id).iter().filter(|&&byte| byte & 0xC0 != 0x80).count();
            std::mem::replace(offset, *offset + starts)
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

impl Answer for Completion {
    fn whole(&self, replies: &[Reply]) -> Json {
        let choice = |(index, reply): (usize, &Reply)| {
            let (text, logprobs) = (self.echoes[index].clone() + &reply.text, self.logprobs(&reply.tokens, &mut 0));
            json!({ "index": index, "text": text, "logprobs": logprobs, "finish_reason": finish_reason(reply) })
        };
        self.envelope.whole(OBJECT, replies.iter().enumerate().map(choice).collect(), replies)
    }

    fn update(&mut self, update: &Update, reply: &Reply, frames: &mut Frames) {
        let (index, mut offset) = (update.choice, self.offsets[update.choice]);
        let text = std::mem::take(&mut self.echoes[index]) + wording::new_text(update);
        let logprobs = self.logprobs(&update.tokens, &mut offset);
        self.offsets[index] = offset;
        let choice = json!({ "index": index, "text": text, "logprobs": logprobs, "finish_reason": null });
        self.envelope.send(OBJECT, choice, matches!(update.event, Event::Done(..)).then_some(reply), frames);
    }

    fn close(&mut self, replies: &[Reply], frames: &mut Frames) {
        self.envelope.close(OBJECT, replies, frames);
    }

    fn fail(&mut self, failure: &Failure, frames: &mut Frames) {
        frames.data(failure.to_json(Dialect::OpenAi));
    }
}
