//! The items of a response's output, and the events that stream each.

use std::collections::HashMap;

use brisq::{Event, ToolCall};
use serde_json::{Value as Json, json};

use super::input::{CUSTOM_ARGUMENT, full_name};
use crate::api::wording::new_id;

/// The request's tools by the names that the model knows, each with its namespace.
pub(super) type Tools = HashMap<String, (Option<String>, Json)>;

pub(super) fn tools_by_name(list: &Json, namespace: Option<&str>, tools: &mut Tools) {
    for tool in list.as_array().into_iter().flatten() {
        let name = tool["name"].as_str().unwrap_or_default();
        tools_by_name(&tool["tools"], Some(name), tools);
        let kind = json!({ "type": tool["type"], "name": name });
        tools.insert(full_name(namespace, name), (namespace.map(str::to_owned), kind));
    }
}

pub(super) struct Item {
    pub(super) id: String,
    /// The item's first event.
    pub(super) start: Event,
    pub(super) text: String,
    pub(super) logprobs: Vec<Json>,
    /// What the names of its `delta` and `done` events start with.
    pub(super) stream: &'static str,
    /// The field that holds `text` in the `done` event.
    pub(super) field: &'static str,
    /// The item without what changes.
    fixed: Json,
}

impl Item {
    /// An empty item of the kind that `event` belongs to, and the text that `event` adds to it.
    pub(super) fn begin(event: &Event, tools: &Tools) -> Option<(Self, String)> {
        let (prefix, stream, field, fixed, text) = match event {
            Event::Text(text) => (
                "msg_",
                "response.output_text",
                "text",
                json!({ "type": "message", "role": "assistant" }),
                text.clone(),
            ),
            Event::Reasoning(text) => {
                ("rs_", "response.reasoning_text", "text", json!({ "type": "reasoning", "summary": [] }), text.clone())
            }
            Event::ToolCall(call) => match (call_fields(call, tools), tools.get(&call.name)) {
                (mut fixed, Some((_, tool))) if tool["type"] == "custom" => {
                    let arguments: Json = serde_json::from_str(&call.arguments).unwrap_or_default();
                    let input = arguments[CUSTOM_ARGUMENT].as_str().unwrap_or(&call.arguments).to_owned();
                    fixed["type"] = "custom_tool_call".into();
                    ("ctc_", "response.custom_tool_call_input", "input", fixed, input)
                }
                (fixed, _) => ("fc_", "response.function_call_arguments", "arguments", fixed, call.arguments.clone()),
            },
            _ => return None,
        };
        let (id, start) = (new_id(prefix), event.clone());
        Some((Self { id, start, text: String::new(), logprobs: Vec::new(), stream, field, fixed }, text))
    }

    /// Calls have none.
    pub(super) fn part(&self) -> Option<Json> {
        match self.start {
            Event::Text(_) => {
                Some(json!({ "type": "output_text", "text": self.text, "annotations": [], "logprobs": self.logprobs }))
            }
            Event::Reasoning(_) => Some(json!({ "type": "reasoning_text", "text": self.text })),
            _ => None,
        }
    }

    pub(super) fn to_json(&self, status: &str) -> Json {
        let mut item = self.fixed.clone();
        (item["id"], item["status"]) = (self.id.as_str().into(), status.into());
        match self.part() {
            Some(_) if status == "in_progress" => item["content"] = json!([]),
            Some(part) => item["content"] = vec![part].into(),
            None => item[self.field] = self.text.as_str().into(),
        }
        item
    }
}

fn call_fields(call: &ToolCall, tools: &Tools) -> Json {
    let mut fields = json!({ "type": "function_call", "call_id": call.id, "name": call.name });
    if let Some((Some(namespace), tool)) = tools.get(&call.name) {
        (fields["namespace"], fields["name"]) = (namespace.as_str().into(), tool["name"].clone());
    }
    fields
}
