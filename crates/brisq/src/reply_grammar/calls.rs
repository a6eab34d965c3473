//! Calls of tools, in the notation of each family of models.

use brisq_grammar::{Error, Rule};
use brisq_text::CallStyle;
use serde_json::Value as Json;

use super::Builder;
use super::arguments::Parameters;

const MISTRAL: &str = "[TOOL_CALLS]";

/// One call or more.
pub(super) struct Calls {
    /// The marker that they start with.
    pub(super) open: &'static str,
    pub(super) rest: Rule,
}

impl Builder<'_> {
    pub(super) fn calls(&mut self, style: CallStyle, tools: &[&Json], is_parallel: bool) -> Result<Calls, Error> {
        let bodies = tools.iter().map(|tool| self.call(style, tool)).collect::<Result<Vec<_>, _>>()?;
        let body = self.composer.choice(&bodies);
        let (open, close) = match style {
            CallStyle::Json(open, close) | CallStyle::Xml(open, close) | CallStyle::Gemma { open, close, .. } => {
                (open, close)
            }
            CallStyle::Mistral { .. } => (MISTRAL, ""),
            CallStyle::MistralList => {
                let comma = self.composer.text(", ");
                let parts =
                    [self.composer.regex(r" ?\["), self.series(body, comma, is_parallel), self.composer.text("]")];
                return Ok(Calls { open: MISTRAL, rest: self.composer.sequence(&parts) });
            }
            CallStyle::Bare | CallStyle::Harmony => return Ok(Calls { open: "", rest: body }),
        };
        let call = [body, self.markup(close)];
        let separator = [self.gap(), self.markup(open)];
        let call = self.composer.sequence(&call);
        let separator = self.composer.sequence(&separator);
        Ok(Calls { open, rest: self.series(call, separator, is_parallel) })
    }

    fn series(&mut self, call: Rule, separator: Rule, is_parallel: bool) -> Rule {
        if !is_parallel {
            return call;
        }
        let next = self.composer.sequence(&[separator, call]);
        let others = self.composer.repeated(next, 0, None);
        self.composer.sequence(&[call, others])
    }

    /// What stands between the markers in a call of `tool`.
    fn call(&mut self, style: CallStyle, tool: &Json) -> Result<Rule, Error> {
        let name = tool["name"].as_str().unwrap_or_default();
        let parameters = Parameters::of(tool);
        let object = |key: &str| format!("{{\"name\": {}, \"{key}\": ", Json::from(name));
        let (head, tail) = match style {
            CallStyle::Gemma { quote, .. } => {
                let parts = [self.composer.text(&format!("call:{name}")), self.gemma_arguments(&parameters, quote)?];
                return Ok(self.composer.sequence(&parts));
            }
            CallStyle::Xml(..) if let Some(arguments) = self.xml_arguments(&parameters)? => {
                let head = self.composer.text(&format!("\n<function={name}>\n"));
                let parts = [head, arguments, self.composer.text("</function>\n")];
                return Ok(self.composer.sequence(&parts));
            }
            CallStyle::Json(..) | CallStyle::Xml(..) => {
                (self.composer.text(&format!("\n{}", object("arguments"))), "}\n")
            }
            CallStyle::MistralList => (self.composer.text(&object("arguments")), "}"),
            CallStyle::Bare => (self.composer.text(&object("parameters")), "}"),
            CallStyle::Mistral { has_id } => {
                let mut parts = vec![self.composer.text(name)];
                if has_id {
                    parts.extend([self.markup("[CALL_ID]"), self.composer.regex("[a-zA-Z0-9]{9}")]);
                }
                parts.push(self.markup("[ARGS]"));
                (self.composer.sequence(&parts), "")
            }
            CallStyle::Harmony => {
                let recipient =
                    [self.markup("<|channel|>"), self.composer.text(&format!("commentary to=functions.{name}"))];
                let parts = [self.composer.sequence(&recipient), self.markup(" <|constrain|>json<|message|>")];
                (self.composer.sequence(&parts), "")
            }
        };
        let parts = [head, self.json(&parameters, &parameters.schema)?, self.markup(tail)];
        Ok(self.composer.sequence(&parts))
    }
}
