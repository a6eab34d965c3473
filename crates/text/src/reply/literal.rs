//! Calls whose arguments are Python's literals, or Gemma's, which differ in their quotes.

use serde_json::{Map, Value as Json};

use super::calls::{Failure, new_call};
use crate::ToolCall;

const MAX_DEPTH: usize = 64;

pub(super) struct Literals<'t> {
    rest: &'t str,
    /// A marker that quotes a string with no escapes in it.
    raw_quote: Option<&'static str>,
}

impl<'t> Literals<'t> {
    pub(super) fn new(text: &'t str, raw_quote: Option<&'static str>) -> Self {
        Self { rest: text, raw_quote }
    }

    /// `call:name{key:value}`.
    pub(super) fn gemma_call(mut self) -> Result<ToolCall, Failure> {
        self.expect("call:")?;
        let name = self.word(&['{']);
        self.expect("{")?;
        let arguments = self.fields(":", "}", 0)?;
        self.end(new_call("", name, arguments.to_string())?)
    }

    /// `name(key=value)`: one to a line or in a list, and perhaps inside `print`.
    pub(super) fn python_calls(mut self) -> Result<Vec<ToolCall>, Failure> {
        let is_list = self.eat("[");
        let mut calls = Vec::new();
        loop {
            let is_printed = self.eat("print(");
            let name = self.word(&['(', ' ', '\n']);
            let name = name.trim_start_matches("default_api.").trim_end_matches(".call");
            self.expect("(")?;
            calls.push(new_call("", name, self.fields("=", ")", 0)?.to_string())?);
            if is_printed {
                self.expect(")")?;
            }
            self.eat(",");
            if is_list && self.eat("]") || self.rest.is_empty() {
                return self.end(calls);
            }
        }
    }

    pub(super) fn only_value(mut self) -> Result<Json, Failure> {
        let value = self.value(0)?;
        self.end(value)
    }

    fn end<T>(self, parsed: T) -> Result<T, Failure> {
        self.rest.trim().is_empty().then_some(parsed).ok_or(Failure::Malformed)
    }

    fn eat(&mut self, sign: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(sign).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, sign: &str) -> Result<(), Failure> {
        self.eat(sign).then_some(()).ok_or(Failure::Malformed)
    }

    fn word(&mut self, ends: &[char]) -> &'t str {
        let text = self.rest.trim_start();
        let (word, rest) = text.split_at(text.find(ends).unwrap_or(text.len()));
        self.rest = rest;
        word.trim_end()
    }

    fn value(&mut self, depth: usize) -> Result<Json, Failure> {
        if depth > MAX_DEPTH {
            return Err(Failure::Malformed);
        }
        if let Some(text) = self.string()? {
            return Ok(text.into());
        }
        if self.eat("{") {
            return self.fields(":", "}", depth + 1);
        }
        if let Some((_, close)) = [("[", "]"), ("(", ")")].into_iter().find(|(open, _)| self.eat(open)) {
            return self.separated(close, |this| this.value(depth + 1)).map(Json::Array);
        }
        match self.word(&[',', '}', ']', ')']) {
            "True" => Ok(true.into()),
            "False" => Ok(false.into()),
            "None" => Ok(Json::Null),
            other => serde_json::from_str(other).map_err(|_| Failure::Malformed),
        }
    }

    fn fields(&mut self, assign: &str, close: &str, depth: usize) -> Result<Json, Failure> {
        let fields = self.separated(close, |this| {
            let key = this.string()?.unwrap_or_else(|| this.word(&[':', '=', ',', '}', ')']).to_owned());
            this.expect(assign)?;
            Ok((key, this.value(depth)?))
        })?;
        Ok(Json::Object(Map::from_iter(fields)))
    }

    fn separated<T>(&mut self, close: &str, item: impl Fn(&mut Self) -> Result<T, Failure>) -> Result<Vec<T>, Failure> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") {
                self.expect(close)?;
                break;
            }
        }
        Ok(items)
    }

    /// `None` if no string starts here.
    fn string(&mut self) -> Result<Option<String>, Failure> {
        let mut quotes = self.raw_quote.into_iter().chain(["\"\"\"", "'''", "\"", "'"]);
        let Some(quote) = quotes.find(|quote| self.eat(quote)) else { return Ok(None) };
        let mut text = String::new();
        while !self.rest.starts_with(quote) {
            match self.char()? {
                '\\' if Some(quote) != self.raw_quote => self.escape(&mut text)?,
                c => text.push(c),
            }
        }
        self.rest = &self.rest[quote.len()..];
        Ok(Some(text))
    }

    fn escape(&mut self, text: &mut String) -> Result<(), Failure> {
        match self.char()? {
            'n' => text.push('\n'),
            'r' => text.push('\r'),
            't' => text.push('\t'),
            'x' => text.push(self.hexadecimal(2)?),
            'u' => text.push(self.hexadecimal(4)?),
            'U' => text.push(self.hexadecimal(8)?),
            '\n' => {}
            c @ ('\\' | '\'' | '"') => text.push(c),
            c => text.extend(['\\', c]),
        }
        Ok(())
    }

    fn hexadecimal(&mut self, count: usize) -> Result<char, Failure> {
        let (digits, rest) = self.rest.split_at_checked(count).ok_or(Failure::Malformed)?;
        self.rest = rest;
        u32::from_str_radix(digits, 16).ok().and_then(char::from_u32).ok_or(Failure::Malformed)
    }

    fn char(&mut self) -> Result<char, Failure> {
        let mut chars = self.rest.chars();
        let c = chars.next().ok_or(Failure::InsideValue)?;
        self.rest = chars.as_str();
        Ok(c)
    }
}
