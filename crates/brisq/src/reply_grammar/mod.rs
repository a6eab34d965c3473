//! The grammar of a whole chat reply: reasoning, and then calls of tools or the answer.

mod arguments;
mod calls;

use brisq_grammar::{Composer, Grammar, Rule};
use brisq_runtime::ensure;
use brisq_text::{CallStyle, Markup, Thoughts};
use serde_json::Value as Json;

use crate::{Error, Prompt, Request, Result, Tokenizer, ToolChoice};

const ANY_TEXT: &str = "(?s:.*)";

struct Builder<'a> {
    composer: Composer,
    tokenizer: &'a brisq_text::Tokenizer,
}

/// The grammar for a chat's reply that has to be JSON or calls of tools. There is none if the reply is free, or if the
/// request's own grammar already covers all of it.
pub(crate) fn of_request(request: &Request, prompt: &[u32], tokenizer: &Tokenizer) -> Result<Option<Grammar>> {
    let is_forced = request.tool_choice != ToolChoice::Auto;
    let is_chat = matches!(request.prompt, Prompt::Chat(_));
    let functions = request.chat.tools.iter().map(|tool| tool.get("function").unwrap_or(tool));
    let is_allowed = |tool: &&Json| match &request.tool_choice {
        ToolChoice::Among(names) => names.iter().any(|name| tool["name"] == **name),
        _ => true,
    };
    let tools: Vec<&Json> = functions.filter(is_allowed).collect();
    ensure!(!is_forced || (is_chat && !tools.is_empty()), "a call is demanded of no tool that the chat lists");
    let is_strict = tools.iter().any(|tool| tool["strict"] == true);
    if !is_chat || (!is_forced && !is_strict && request.grammar.is_none()) {
        return Ok(None);
    }

    let markup = tokenizer.template()?.markup(prompt, &request.chat);
    let mut builder = Builder { composer: Composer::default(), tokenizer: tokenizer.text() };
    let json = request.grammar.as_ref().map(|grammar| builder.composer.json_of(&grammar.0));
    // The request has a grammar, but not one for JSON.
    if matches!(json, Some(None)) {
        ensure!(!is_forced, "a call of a tool can't be demanded together with a grammar; leave one of them out");
        return Ok(None);
    }
    let json = json.flatten();
    let is_harmony = markup.calls == CallStyle::Harmony;
    if tools.is_empty() && (markup.thoughts == Thoughts::None || is_harmony) {
        return Ok(None);
    }
    let answer = if tools.is_empty() {
        json
    } else {
        let calls = builder.calls(markup.calls, &tools, request.parallel_tool_calls).map_err(Error::invalid)?;
        Some(builder.answer(&calls, json, is_forced, markup.calls))
    };
    let parts: Vec<Rule> = builder.thoughts(markup).into_iter().chain(answer).collect();
    let start = builder.composer.sequence(&parts);
    Ok(Some(builder.composer.finish(start)))
}

impl Builder<'_> {
    fn thoughts(&mut self, markup: Markup) -> Option<Rule> {
        let (open, close, gap) = match markup.thoughts {
            _ if markup.calls == CallStyle::Harmony => {
                let open = self.markup("<|channel|>analysis<|message|>");
                (Some(open), "<|end|>", self.markup("<|start|>assistant"))
            }
            Thoughts::None => return None,
            Thoughts::Optional(open, close) => (Some(self.markup(open)), close, self.gap()),
            Thoughts::Open(close) => (None, close, self.gap()),
        };
        let parts: Vec<Rule> = open.into_iter().chain([self.text_until(ANY_TEXT, close), gap]).collect();
        let thoughts = self.composer.sequence(&parts);
        Some(if open.is_some() { self.composer.optional(thoughts) } else { thoughts })
    }

    /// Calls, or else JSON if the request asks for it, or else free text.
    fn answer(&mut self, calls: &calls::Calls, json: Option<Rule>, is_forced: bool, style: CallStyle) -> Rule {
        let mut open = self.markup(calls.open);
        let other = match (json, style) {
            _ if is_forced => None,
            (json, CallStyle::Harmony) => {
                let parts = [self.markup("<|channel|>final<|message|>"), json.unwrap_or(self.composer.regex(ANY_TEXT))];
                Some(self.composer.sequence(&parts))
            }
            (Some(json), _) => Some(json),
            (None, CallStyle::Bare) => Some(self.composer.regex(r"[^{\s](?s:.*)")),
            (None, _) => {
                open = self.text_until(ANY_TEXT, calls.open);
                Some(self.composer.text_without(ANY_TEXT, calls.open, ""))
            }
        };
        let calls = self.composer.sequence(&[open, calls.rest]);
        other.map_or(calls, |other| self.composer.choice(&[calls, other]))
    }

    /// The line breaks that may set two parts apart.
    fn gap(&mut self) -> Rule {
        let breaks = self.composer.regex(r"\n\n?");
        self.composer.optional(breaks)
    }

    /// Text of our own, in which a control token's spelling is that token.
    fn markup(&mut self, mut text: &str) -> Rule {
        let mut parts = Vec::new();
        while !text.is_empty() {
            // The next part is a control token, or else the text up to where one might start.
            let mut ends = text.match_indices(['>', ']']).map(|(index, _)| index + 1);
            let control = ends.find_map(|end| Some((end, self.control(&text[..end])?)));
            let next = text.char_indices().skip(1).find(|(_, letter)| "<[".contains(*letter));
            let end = control.map(|(end, _)| end).or(next.map(|(start, _)| start)).unwrap_or(text.len());
            parts.push(match control {
                Some((_, token)) => self.composer.token(token),
                None => self.composer.text(&text[..end]),
            });
            text = &text[end..];
        }
        self.composer.sequence(&parts)
    }

    /// Text that `pattern` matches, up to and with the first `marker`.
    fn text_until(&mut self, pattern: &str, marker: &str) -> Rule {
        let Some(token) = self.control(marker) else { return self.composer.text_without(pattern, marker, marker) };
        // The parser would take the marker's spelling for the marker.
        let parts = [self.composer.text_without(pattern, marker, ""), self.composer.token(token)];
        self.composer.sequence(&parts)
    }

    fn control(&self, spelling: &str) -> Option<u32> {
        self.tokenizer.token_id(spelling).filter(|&token| self.tokenizer.is_control(token))
    }
}
