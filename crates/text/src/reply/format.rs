//! How each family of models marks reasoning and tool calls.

use super::calls::Syntax;
use super::{CallStyle, Markup, Thoughts, harmony};
use crate::Tokenizer;

/// The markers around reasoning.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Reasoning {
    pub(super) open: &'static str,
    pub(super) close: &'static str,
    /// What the family's templates write to end a block that is left empty.
    skip: &'static str,
}

/// The markers around tool calls, and what is written between them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct CallBlock {
    pub(super) open: &'static str,
    /// `None` for a block that lasts until the next one, or the reply's end.
    pub(super) close: Option<&'static str>,
    pub(super) syntax: Syntax,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Format {
    /// All that a reply is read for.
    pub(super) layout: Layout,
    /// The one notation that calls are asked for in.
    pub(crate) calls: CallStyle,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Layout {
    /// Optional reasoning, then text with calls in it.
    Marked { reasoning: Option<Reasoning>, blocks: &'static [CallBlock] },
    /// gpt-oss's series of messages, each with a header.
    Harmony,
}

const THINK: Reasoning = Reasoning { open: "<think>", close: "</think>", skip: "\n</think>\n\n" };
const MISTRAL_THINK: Reasoning = Reasoning { open: "[THINK]", close: "[/THINK]", skip: "[/THINK]" };
const GEMMA4_THINK: Reasoning = Reasoning { open: "<|channel>thought", close: "<channel|>", skip: "<channel|>" };

const fn block(open: &'static str, close: Option<&'static str>, syntax: Syntax) -> CallBlock {
    CallBlock { open, close, syntax }
}

/// Llama 3 answers with a call's JSON alone, so its block has no marker and can only start a reply.
pub(super) const BARE_JSON: CallBlock = block("", None, Syntax::BareJson);

/// The commonest way to call a tool, which also serves the families that have none.
const TAGGED: &[CallBlock] = &[block("<tool_call>", Some("</tool_call>"), Syntax::JsonOrXml)];

/// A sign in a template's source, and the blocks of the family that it belongs to. The first match counts.
const CALLS: &[(&str, &[CallBlock])] = &[
    ("<|tool_call>", &[block("<|tool_call>", Some("<tool_call|>"), Syntax::Gemma { quote: "<|\"|>" })]),
    (
        "<start_function_call>",
        &[block("<start_function_call>", Some("<end_function_call>"), Syntax::Gemma { quote: "<escape>" })],
    ),
    ("<tool_call>", TAGGED),
    ("[TOOL_CALLS]", &[block("[TOOL_CALLS]", None, Syntax::Mistral)]),
    (
        "<|start_header_id|>",
        &[
            BARE_JSON,
            block("<|python_tag|>", None, Syntax::JsonOrPython),
            block("<function=", Some("</function>"), Syntax::NamedJson),
        ],
    ),
    (
        "<start_of_turn>",
        &[
            block("```tool_code", Some("```"), Syntax::JsonOrPython),
            block("```tool_call", Some("```"), Syntax::JsonOrPython),
        ],
    ),
];

impl Format {
    pub(crate) fn of_template(source: &str, tokenizer: &Tokenizer) -> Self {
        if source.contains(harmony::CHANNEL) && source.contains(harmony::MESSAGE) {
            return Self { layout: Layout::Harmony, calls: CallStyle::Harmony };
        }
        let kinds = [GEMMA4_THINK, MISTRAL_THINK, THINK];
        let named = kinds.into_iter().find(|kind| source.contains(kind.open) || source.contains(kind.close));
        let reasoning = named.or_else(|| kinds.into_iter().find(|kind| tokenizer.token_id(kind.close).is_some()));
        let blocks = CALLS.iter().find(|(sign, _)| source.contains(sign)).map_or(TAGGED, |(_, blocks)| blocks);
        Self { layout: Layout::Marked { reasoning, blocks }, calls: call_style(blocks, source) }
    }

    /// What may follow `prompt`.
    pub(crate) fn markup(self, prompt: &str, may_think: bool) -> Markup {
        let thoughts = match self.layout {
            Layout::Marked { reasoning: Some(kind), .. } if kind.is_open_after(prompt) => Thoughts::Open(kind.close),
            Layout::Marked { reasoning: Some(kind), .. } if may_think && !prompt.trim_end().ends_with(kind.close) => {
                Thoughts::Optional(kind.open, kind.close)
            }
            _ => Thoughts::None,
        };
        Markup { thoughts, calls: self.calls }
    }

    pub(crate) fn is_harmony(self) -> bool {
        self.layout == Layout::Harmony
    }

    /// What to append to `prompt` so that a model answers at once, where its template has no switch for that.
    pub(crate) fn skip_reasoning(self, prompt: &str, has_tools: bool) -> &'static str {
        match self.layout {
            // A call needs another channel, so a model with tools has to choose for itself.
            Layout::Harmony if !has_tools && prompt.ends_with("<|start|>assistant") => "<|channel|>final<|message|>",
            Layout::Marked { reasoning: Some(reasoning), .. } if reasoning.is_open_after(prompt) => reasoning.skip,
            _ => "",
        }
    }
}

/// Of the notations that `blocks` can hold, the one that a template writes.
fn call_style(blocks: &[CallBlock], source: &str) -> CallStyle {
    let Some(block) = blocks.last().filter(|_| !blocks.contains(&BARE_JSON)) else { return CallStyle::Bare };
    let open = block.open;
    let close = block.close.unwrap_or_default();
    match block.syntax {
        Syntax::Gemma { quote } => CallStyle::Gemma { open, close, quote },
        Syntax::Mistral if source.contains("[ARGS]") => CallStyle::Mistral { has_id: source.contains("[CALL_ID]") },
        Syntax::Mistral => CallStyle::MistralList,
        _ if source.contains("<parameter=") => CallStyle::Xml(open, close),
        _ => CallStyle::Json(open, close),
    }
}

impl Reasoning {
    pub(super) fn is_open_after(self, prompt: &str) -> bool {
        prompt.trim_end().ends_with(self.open)
    }
}
