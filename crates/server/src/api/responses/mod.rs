//! OpenAI's Responses API, without what it stores between requests.

mod input;
mod items;

use brisq::{Event, Reply, Request};
use serde_json::{Value as Json, json};

use super::answer::{Answer, Frames};
use super::call::Context;
use super::field::Field;
use super::wording::{self, Header, Logprobs};
use crate::engine::Update;
use crate::failure::{Failure, Result};
pub(super) use input::request;
use items::{Item, Tools};

pub(super) struct Response {
    /// The response object before it has any output.
    empty: Json,
    tools: Tools,
    logprobs: Option<Logprobs>,
    /// The items that have been streamed whole, the one that is being streamed, and the events so far.
    output: Vec<Json>,
    open: Option<Item>,
    sequence: usize,
}

pub(super) fn create(context: &Context<'_>, body: &Field<'_>) -> Result<(Vec<Request>, Response)> {
    let (request, Header { id, created, model }) = (request(context, body)?, Header::new(context, "resp_"));
    let mut empty = json!({
        "id": id, "object": "response", "created_at": created, "model": model, "status": "in_progress", "output": [],
        "error": null, "incomplete_details": null, "usage": null, "previous_response_id": null, "store": false,
        "truncation": "disabled", "parallel_tool_calls": true, "tool_choice": "auto", "tools": [], "metadata": {},
        "text": { "format": { "type": "text" } },
    });
    let settings = ["instructions", "max_output_tokens", "reasoning", "temperature", "top_p", "text", "metadata"];
    for key in settings.into_iter().chain(["tools", "tool_choice", "parallel_tool_calls"]) {
        empty[key] = body.get(key).given().map_or(&empty[key], |given| given.json).clone();
    }
    let mut tools = Tools::new();
    items::tools_by_name(&body.json["tools"], None, &mut tools);
    let logprobs = Logprobs::if_asked(context, &request);
    Ok((vec![request], Response { empty, tools, logprobs, output: Vec::new(), open: None, sequence: 0 }))
}

impl Response {
    fn finished(&self, output: Vec<Json>, reply: &Reply) -> Json {
        let (mut response, usage) = (self.empty.clone(), reply.usage);
        (response["status"], response["output"]) = (status(reply).into(), output.into());
        if wording::is_cut(reply) {
            response["incomplete_details"] = json!({ "reason": "max_output_tokens" });
        } else {
            response["completed_at"] = wording::now().into();
        }
        response["usage"] = json!({
            "input_tokens": usage.prompt_tokens,
            "input_tokens_details": { "cached_tokens": usage.cached_tokens, "cache_write_tokens": 0 },
            "output_tokens": usage.generated_tokens,
            "output_tokens_details": { "reasoning_tokens": usage.reasoning_tokens },
            "total_tokens": usage.prompt_tokens + usage.generated_tokens,
        });
        response
    }

    fn send(&mut self, kind: &str, mut event: Json, frames: &mut Frames) {
        (event["type"], event["sequence_number"]) = (kind.into(), self.sequence.into());
        self.sequence += 1;
        frames.event(&event);
    }

    /// Sends an event about `item`, which comes after those in the output.
    fn send_about(&mut self, item: &Item, kind: &str, mut event: Json, frames: &mut Frames) {
        (event["item_id"], event["output_index"]) = (item.id.as_str().into(), self.output.len().into());
        if !matches!(item.start, Event::ToolCall(_)) {
            event["content_index"] = 0.into();
        }
        self.send(kind, event, frames);
    }

    fn open_item(&mut self, item: &Item, frames: &mut Frames) {
        let added = json!({ "output_index": self.output.len(), "item": item.to_json("in_progress") });
        self.send("response.output_item.added", added, frames);
        if let Some(part) = item.part() {
            self.send_about(item, "response.content_part.added", json!({ "part": part }), frames);
        }
    }

    fn close_item(&mut self, status: &str, frames: &mut Frames) {
        let Some(item) = self.open.take() else { return };
        let whole = item.to_json(status);
        let mut done = json!({ item.field: item.text });
        match item.start {
            Event::Text(_) => done["logprobs"] = json!(item.logprobs),
            Event::ToolCall(_) => done["name"] = whole["name"].clone(),
            _ => {}
        }
        self.send_about(&item, &format!("{}.done", item.stream), done, frames);
        if let Some(part) = item.part() {
            self.send_about(&item, "response.content_part.done", json!({ "part": part }), frames);
        }
        self.send("response.output_item.done", json!({ "output_index": self.output.len(), "item": whole }), frames);
        self.output.push(whole);
    }
}

impl Answer for Response {
    fn whole(&self, replies: &[Reply]) -> Json {
        let reply = &replies[0];
        let finish = |(mut item, text): (Item, String)| {
            item.text = text;
            item.logprobs.extend(self.logprobs.iter().flat_map(|logprobs| logprobs.entries(&reply.tokens)));
            item.to_json(if matches!(item.start, Event::Text(_)) { status(reply) } else { "completed" })
        };
        let items = wording::parts(reply).filter_map(|part| Item::begin(&part, &self.tools));
        self.finished(items.map(finish).collect(), reply)
    }

    fn open(&mut self, _: &[Reply], frames: &mut Frames) {
        for kind in ["response.created", "response.in_progress"] {
            self.send(kind, json!({ "response": self.empty }), frames);
        }
    }

    fn update(&mut self, update: &Update, _: &Reply, frames: &mut Frames) {
        let Some((new, text)) = Item::begin(&update.event, &self.tools) else { return };
        let mut item = self.open.take_if(|open| wording::continues(&open.start, &update.event)).unwrap_or_else(|| {
            self.close_item("completed", frames);
            self.open_item(&new, frames);
            new
        });
        let mut delta = json!({ "delta": text });
        if let Event::Text(_) = update.event {
            let entries = self.logprobs.as_ref().map(|logprobs| logprobs.entries(&update.tokens)).unwrap_or_default();
            delta["logprobs"] = json!(entries);
            item.logprobs.extend(entries);
        }
        self.send_about(&item, &format!("{}.delta", item.stream), delta, frames);
        item.text += &text;
        self.open = Some(item);
    }

    fn close(&mut self, replies: &[Reply], frames: &mut Frames) {
        let status = status(&replies[0]);
        self.close_item(status, frames);
        let response = self.finished(self.output.clone(), &replies[0]);
        self.send(&format!("response.{status}"), json!({ "response": response }), frames);
    }

    fn fail(&mut self, failure: &Failure, frames: &mut Frames) {
        let mut response = self.empty.clone();
        (response["status"], response["output"]) = ("failed".into(), json!(self.output));
        response["error"] = json!({ "code": "server_error", "message": failure.message });
        self.send("response.failed", json!({ "response": response }), frames);
    }
}

fn status(reply: &Reply) -> &'static str {
    if wording::is_cut(reply) { "incomplete" } else { "completed" }
}
