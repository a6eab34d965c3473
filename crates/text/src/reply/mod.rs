//! Splitting a reply into reasoning, text and tool calls while it streams.

mod calls;
mod format;
mod harmony;
mod literal;
mod marked;
mod markup;
mod stream;

use crate::{ChatOptions, ToolCall};
pub(crate) use format::Format;
use format::Layout;
use harmony::Harmony;
use marked::Marked;
pub use markup::{CallStyle, Markup, Thoughts};
use stream::{Input, Output};

/// The next part of a reply.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReplyEvent {
    /// More of what the model thinks before it answers.
    Reasoning(String),
    /// More of the answer.
    Text(String),
    /// A whole call.
    ToolCall(ToolCall),
}

/// Parses one reply, from [`ChatTemplate::reply_parser`](crate::ChatTemplate::reply_parser).
///
/// Joined up, the events are the same however the text is cut. A call that doesn't parse comes out as text.
#[derive(Clone, Debug)]
pub struct ReplyParser {
    machine: Machine,
    input: Input,
    output: Output,
}

#[derive(Clone, Debug)]
enum Machine {
    Marked(Marked),
    Harmony(Harmony),
}

impl ReplyParser {
    pub(crate) fn new(format: Format, prompt_ending: &str, options: &ChatOptions) -> Self {
        let machine = match format.layout {
            Layout::Marked { reasoning, blocks } => {
                Machine::Marked(Marked::new(reasoning, blocks, prompt_ending, &options.tools))
            }
            Layout::Harmony => Machine::Harmony(Harmony::new(prompt_ending)),
        };
        // A prefill's colon is part of the answer, and so is the space after it.
        let follows_label = prompt_ending.ends_with(':') && options.prefill.is_empty();
        Self { machine, input: Input::default(), output: Output::new(!options.tools.is_empty(), follows_label) }
    }

    /// The spellings that the parser has to see even if they are control tokens: pass them to
    /// [`Decoder::showing`](crate::Decoder::showing).
    pub fn markers(&self) -> Vec<&'static str> {
        match &self.machine {
            Machine::Marked(machine) => machine.markers(),
            Machine::Harmony(_) => harmony::MARKERS.to_vec(),
        }
    }

    /// Takes more of the reply, and gives what is now certain.
    pub fn push(&mut self, text: &str) -> Vec<ReplyEvent> {
        self.input.push(text);
        self.advance();
        self.output.take()
    }

    /// Ends the reply, and gives all that was held back.
    pub fn finish(&mut self) -> Vec<ReplyEvent> {
        self.input.close();
        self.advance();
        self.output.close();
        self.output.take()
    }

    fn advance(&mut self) {
        let Self { machine, input, output } = self;
        match machine {
            Machine::Marked(machine) => while machine.step(input, output) {},
            Machine::Harmony(machine) => while machine.step(input, output) {},
        }
    }
}
