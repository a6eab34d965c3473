//! The smallest pieces of GBNF: spaces, names, numbers, strings, character classes and token references.

use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};

use crate::error::{Error, Result};
use crate::token_classes::{Named, TokenSet};

pub(super) struct Scanner<'a> {
    text: &'a str,
    /// In bytes.
    pub(super) position: usize,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { text, position: 0 }
    }

    pub(super) fn error_at(&self, position: usize, problem: impl Into<String>) -> Error {
        let before = &self.text[..position];
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        Error::Syntax { line: before.matches('\n').count() + 1, column, problem: problem.into() }
    }

    pub(super) fn expected(&self, what: &str) -> Error {
        let found = match self.peek() {
            None => "the end of the grammar".to_owned(),
            Some('\r' | '\n') => "the end of the line".to_owned(),
            Some(other) => format!("{other:?}"),
        };
        self.error_at(self.position, format!("expected {what}, found {found}"))
    }

    fn rest(&self) -> &'a str {
        &self.text[self.position..]
    }

    pub(super) fn peek(&self) -> Option<char> {
        self.rest().chars().next()
    }

    pub(super) fn eat(&mut self, expected: &str) -> bool {
        let is_there = self.rest().starts_with(expected);
        self.position += if is_there { expected.len() } else { 0 };
        is_there
    }

    pub(super) fn expect(&mut self, expected: &str) -> Result<()> {
        if self.eat(expected) { Ok(()) } else { Err(self.expected(&format!("'{expected}'"))) }
    }

    fn take_while(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let taken = &rest[..rest.find(|c| !belongs(c)).unwrap_or(rest.len())];
        self.position += taken.len();
        taken
    }

    /// Skips spaces and comments, and line breaks too if `across_lines`.
    pub(super) fn skip_space(&mut self, across_lines: bool) {
        loop {
            self.take_while(|c| matches!(c, ' ' | '\t') || across_lines && matches!(c, '\r' | '\n'));
            if !self.eat("#") {
                return;
            }
            self.take_while(|c| !matches!(c, '\r' | '\n'));
        }
    }

    pub(super) fn name(&mut self) -> Option<&'a str> {
        Some(self.take_while(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'))).filter(|name| !name.is_empty())
    }

    /// A number too large for the type reads as the largest.
    pub(super) fn number(&mut self) -> Option<u32> {
        let digits = self.take_while(|c| c.is_ascii_digit());
        (!digits.is_empty()).then(|| digits.parse().unwrap_or(u32::MAX))
    }

    /// The rest of a string whose opening quote is at `start`.
    pub(super) fn string(&mut self, start: usize) -> Result<String> {
        let mut text = String::new();
        while !self.eat("\"") {
            let position = self.position;
            let code = self.code_point(start, "string")?;
            let no_character = || self.error_at(position, format!("U+{code:04X} is not a Unicode character"));
            text.push(char::from_u32(code).ok_or_else(no_character)?);
        }
        Ok(text)
    }

    /// The rest of a character class whose opening bracket is at `start`.
    pub(super) fn class(&mut self, start: usize) -> Result<ClassUnicode> {
        let is_negated = self.eat("^");
        let mut ranges = Vec::new();
        while !self.eat("]") {
            let first = self.code_point(start, "character class")?;
            let is_range = !self.rest().starts_with("-]") && self.eat("-");
            let last = if is_range { self.code_point(start, "character class")? } else { first };
            // As in llama.cpp, a backward range holds nothing. Nor do surrogates, which no text has.
            for (low, high) in [(first, last.min(0xd7ff)), (first.max(0xe000), last.min(char::MAX.into()))] {
                let ends = char::from_u32(low).zip(char::from_u32(high)).filter(|_| low <= high);
                ranges.extend(ends.map(|(low, high)| ClassUnicodeRange::new(low, high)));
            }
        }
        let mut class = ClassUnicode::new(ranges);
        if is_negated {
            class.negate();
        }
        if class.ranges().is_empty() { Err(self.error_at(start, "no character is in this class")) } else { Ok(class) }
    }

    /// `<TEXT>` or `<[ID,FIRST-LAST]>`, after a `!` if it is negated.
    pub(super) fn token_set(&mut self) -> Result<TokenSet> {
        let is_negated = self.eat("!");
        let start = self.position;
        self.expect("<")?;
        if !self.eat("[") {
            self.take_while(|c| !matches!(c, '>' | '\n'));
            self.expect(">")?;
            return Ok(TokenSet { named: Named::Spelling(self.text[start..self.position].to_owned()), is_negated });
        }
        let mut ranges = Vec::new();
        while ranges.is_empty() || self.eat(",") {
            let first = self.token_id()?;
            let last = if self.eat("-") { self.token_id()? } else { first };
            if last < first {
                return Err(self.error_at(start, format!("the range {first}-{last} runs backwards")));
            }
            ranges.push(first..=last);
        }
        self.expect("]>")?;
        Ok(TokenSet { named: Named::Ids(ranges), is_negated })
    }

    fn token_id(&mut self) -> Result<u32> {
        self.number().ok_or_else(|| self.expected("a token's id"))
    }

    /// One character or escape, inside the string or class that opens at `start`.
    fn code_point(&mut self, start: usize, inside: &str) -> Result<u32> {
        let position = self.position;
        let mut next = || {
            let character =
                self.peek().ok_or_else(|| self.error_at(start, format!("this {inside} is never closed")))?;
            self.position += character.len_utf8();
            Ok(character)
        };
        let character = next()?;
        if character != '\\' {
            return Ok(character.into());
        }
        let length = match next()? {
            'x' => 2,
            'u' => 4,
            'U' => 8,
            't' => return Ok('\t'.into()),
            'r' => return Ok('\r'.into()),
            'n' => return Ok('\n'.into()),
            itself @ ('\\' | '"' | '[' | ']' | '-') => return Ok(itself.into()),
            other => {
                return Err(self.error_at(position, format!("unknown escape \\{other}; a backslash is written \\\\")));
            }
        };
        let digits = self.rest().get(..length).filter(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let code = digits.and_then(|digits| u32::from_str_radix(digits, 16).ok());
        let code =
            code.ok_or_else(|| self.error_at(position, format!("this escape needs {length} hexadecimal digits")))?;
        self.position += length;
        Ok(code)
    }
}
