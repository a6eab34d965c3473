//! gpt-oss's harmony format: messages of the form `<|start|>HEADER<|message|>BODY<|end|>`.

use super::calls::object_arguments;
use super::stream::{Input, Output};
use crate::ToolCall;

const START: &str = "<|start|>";
pub(super) const CHANNEL: &str = "<|channel|>";
pub(super) const MESSAGE: &str = "<|message|>";
const CONSTRAIN: &str = "<|constrain|>";
const ENDS: [&str; 3] = ["<|end|>", "<|call|>", "<|return|>"];
pub(super) const MARKERS: [&str; 7] = [START, CHANNEL, MESSAGE, CONSTRAIN, ENDS[0], ENDS[1], ENDS[2]];

#[derive(Clone, Debug)]
pub(super) enum Harmony {
    Header(String),
    Reasoning,
    Text,
    Call { name: String, arguments: String },
}

impl Harmony {
    pub(super) fn new(prompt_ending: &str) -> Self {
        let header = prompt_ending.strip_suffix(MESSAGE).and_then(|before| before.rsplit(START).next());
        header.map_or(Self::Header(String::new()), Self::after_header)
    }

    fn after_header(header: &str) -> Self {
        let word_after = |sign| header.split_once(sign)?.1.split(|c: char| c.is_whitespace() || c == '<').next();
        match (word_after("to=").filter(|name| !name.is_empty()), word_after(CHANNEL)) {
            (Some(name), _) => Self::Call { name: name.to_owned(), arguments: String::new() },
            (None, Some("analysis")) => Self::Reasoning,
            _ => Self::Text,
        }
    }

    /// Gives false when it needs more input.
    pub(super) fn step(&mut self, input: &mut Input, output: &mut Output) -> bool {
        let (text, marker) = input.take_until(if matches!(self, Self::Header(_)) { &[MESSAGE] } else { &ENDS });
        let is_over = marker.is_some() || input.is_closed();
        let mut next = Self::Header(String::new());
        match self {
            Self::Header(header) => {
                *header += &text;
                if marker.is_some() {
                    next = Self::after_header(header);
                } else if is_over {
                    output.text(without_header(header));
                }
            }
            Self::Reasoning => output.reasoning(&text),
            Self::Text => output.text(&text),
            Self::Call { name, arguments } => {
                *arguments += &text;
                if is_over {
                    match object_arguments(arguments) {
                        Some(arguments) => {
                            output.call(ToolCall::new("", name.strip_prefix("functions.").unwrap_or(name), arguments))
                        }
                        None => output.text(&format!("to={name} {arguments}")),
                    }
                }
            }
        }
        if is_over {
            *self = next;
        }
        marker.is_some()
    }
}

/// What a reply that never reached a message's body has to say: nothing if it was cut off inside a header.
fn without_header(text: &str) -> &str {
    let is_header =
        [START, CHANNEL].iter().any(|marker| text.starts_with(marker)) && !text.contains(char::is_whitespace);
    if is_header { "" } else { text }
}
