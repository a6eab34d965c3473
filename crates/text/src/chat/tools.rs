//! Tool calling for templates that don't support it: the tools, calls and results are written into the messages.

use serde_json::Value as Json;

use super::marks::Marks;
use super::{Message, Part, Role, ToolCall};
use crate::CallStyle;

/// The conversation with its tools, calls and results written out as text.
pub(super) fn written_as_text(messages: &[Message], tools: &[Json], style: CallStyle, marks: &Marks) -> Vec<Message> {
    let mut plain: Vec<Message> = Vec::new();
    let mut follows_result = false;
    for message in messages {
        let mut message = message.clone();
        let has_text = !message.text().is_empty();
        for (index, call) in std::mem::take(&mut message.tool_calls).into_iter().enumerate() {
            let gap = if has_text || index > 0 { "\n" } else { "" };
            message.content.push(Part::Text(format!("{gap}{}", call_text(&call, style))));
        }
        let is_result = message.role == Role::Tool;
        if is_result {
            message = result_as_user(message.content, marks);
        }
        // Many templates insist that the speakers take turns.
        match plain.last_mut().filter(|_| follows_result && message.role == Role::User) {
            Some(last) => last.content.extend([Part::Text("\n".into())].into_iter().chain(message.content)),
            None => plain.push(message),
        }
        follows_result = is_result;
    }
    // Not every template takes a system message, so the first message carries the tools, whoever speaks it.
    if let Some(first) = plain.first_mut().filter(|_| !tools.is_empty()) {
        first.content.insert(0, Part::Text(instructions(tools, style)));
    }
    plain
}

/// A tool's result as a message of the user's. It still can't write the template's fences.
pub(super) fn result_as_user(mut content: Vec<Part>, marks: &Marks) -> Message {
    for part in &mut content {
        if let Part::Text(text) = part {
            *text = marks.mark_result(text);
        }
    }
    content.insert(0, Part::Text("<tool_response>\n".into()));
    content.push(Part::Text("\n</tool_response>".into()));
    Message { content, ..Message::user("") }
}

fn instructions(tools: &[Json], style: CallStyle) -> String {
    let list: String = tools.iter().map(|tool| format!("{}\n", tool.get("function").unwrap_or(tool))).collect();
    let example = call_text(&ToolCall::new("", "TOOL_NAME", r#"{"PARAMETER": "VALUE"}"#), style);
    format!(
        "These tools are available:\n{list}\nTo use one, reply in this form and wait for its result:\n{example}\n\n"
    )
}

fn call_text(call: &ToolCall, style: CallStyle) -> String {
    let name = Json::from(&*call.name);
    let arguments = call.arguments_or_empty();
    match style {
        CallStyle::Json(open, close) => format!("{open}\n{{\"name\": {name}, \"arguments\": {arguments}}}\n{close}"),
        _ => format!("{{\"name\": {name}, \"parameters\": {arguments}}}"),
    }
}
