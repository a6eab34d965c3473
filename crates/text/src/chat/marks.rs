//! Keeping track of which control tokens the template wrote.
//!
//! Before a template is compiled, each control token's spelling in its source is replaced by a mark: a secret random
//! number and an index. Only marks become control tokens. A conversation is tokenized as any
//! plain text is, and it can't forge a mark however the template cuts, joins or changes it.
//!
//! Some templates build a token from parts, as in `'<|' + role + '|>'`. The opening part is marked too, and makes a
//! control token when a word that the template knows completes it.
//!
//! Others, such as Qwen's, fence a tool's result with added tokens that count as text. A mark before each of those
//! within a result has it spelled out, so the result can't close its fence.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::ops::{Bound, Range};

use super::Role;
use super::images::UNFRAMED;
use super::source::{Region, regions, statement_name, unescape};
use crate::tokenizer::{Encoded, Found, Tokenizer};

const INDEX_DIGITS: usize = 7;
/// The index of [`Mark::Literal`].
const LITERAL: usize = 0;
/// The index of [`Mark::Image`].
const IMAGE: usize = 1;
/// How far a control token that is built from parts may reach.
const MAX_BUILT_BYTES: usize = 64;

enum Mark {
    Token(u32),
    /// The end of a literal, which some control token starts with.
    Opening(String),
    /// The added token that follows is to be spelled out.
    Literal,
    /// An image within a message's text.
    Image,
}

pub(super) struct Marks {
    tokenizer: Tokenizer,
    controls: BTreeMap<String, u32>,
    /// Digits pass unchanged through every escape and change of case.
    secret: String,
    marks: Vec<Mark>,
    /// The roles, and the word that each of the template's literals starts with.
    words: HashSet<String>,
    /// The bracketed added tokens that the template writes, and that are no control tokens.
    fences: BTreeSet<u32>,
}

/// A template's output.
#[derive(Default)]
pub(super) struct Rendered {
    pub(super) text: String,
    /// The control tokens.
    pub(super) tokens: Vec<Found>,
    /// Where each added token starts that is to be spelled out, in ascending order.
    literals: Vec<usize>,
}

impl Marks {
    pub(super) fn new(tokenizer: &Tokenizer) -> Self {
        let random = RandomState::new();
        Self {
            tokenizer: tokenizer.clone(),
            controls: tokenizer.control_tokens().map(|token| (tokenizer.spelling(token).to_owned(), token)).collect(),
            secret: format!("{:020}{:020}", random.hash_one(0), random.hash_one(1)),
            marks: vec![Mark::Literal, Mark::Image],
            words: Role::ALL.iter().map(|role| role.as_str().to_owned()).collect(),
            fences: BTreeSet::new(),
        }
    }

    pub(super) fn mark_token(&mut self, token: u32) -> String {
        self.add(Mark::Token(token))
    }

    fn add(&mut self, mark: Mark) -> String {
        self.marks.push(mark);
        self.spell(self.marks.len() - 1)
    }

    fn spell(&self, index: usize) -> String {
        format!("{}{index:0INDEX_DIGITS$}", self.secret)
    }

    pub(super) fn mark_image(&self) -> String {
        self.spell(IMAGE)
    }

    /// A tool's result, with a mark before each of the template's fences.
    pub(super) fn mark_result(&self, result: &str) -> String {
        let (mut marked, mut done) = (String::new(), 0);
        for (range, _) in self.tokenizer.find_added(result, false).filter(|(_, token)| self.fences.contains(token)) {
            marked += &result[std::mem::replace(&mut done, range.start)..range.start];
            marked += &self.spell(LITERAL);
        }
        marked + &result[done..]
    }

    /// Marks a template's source, and turns transformers' `{% generation %}` blocks into plain ones.
    pub(super) fn mark_source(&mut self, source: &str) -> String {
        let regions = regions(source);
        let mut marked = String::new();
        for (index, region) in regions.iter().enumerate() {
            match *region {
                Region::Data(text) => self.mark_literal(text, text, |offset| offset, Some(text.len()), &mut marked),
                Region::Quoted(quoted) => {
                    let (value, offsets) = unescape(quoted);
                    let join = join_offset(&value, &regions[index - 1..]);
                    self.mark_literal(quoted, &value, |offset| offsets[offset], join, &mut marked);
                }
                Region::Code(code) => match statement_name(code) {
                    "generation" => marked += &code.replacen("generation", "if true", 1),
                    "endgeneration" => marked += &code.replacen("endgeneration", "endif", 1),
                    _ => marked += code,
                },
            }
        }
        marked
    }

    /// Appends `source`, marked. `locate` maps an offset in its `value` back to it, and `join` is the offset at which
    /// the template continues the value with something else.
    fn mark_literal(
        &mut self,
        source: &str,
        value: &str,
        locate: impl Fn(usize) -> usize,
        join: Option<usize>,
        marked: &mut String,
    ) {
        self.words.insert(first_word(value).to_lowercase());
        let (tokenizer, mut done) = (self.tokenizer.clone(), 0);
        for (range, token) in tokenizer.find_added(value, true) {
            if tokenizer.is_control(token) {
                *marked += &source[locate(done)..locate(range.start)];
                *marked += &self.mark_token(token);
                done = range.end;
            } else if value[range].starts_with(['<', '[']) {
                self.fences.insert(token);
            }
        }
        if let Some(end) = join
            && let Some(start) = (done.max(end.saturating_sub(MAX_BUILT_BYTES))..end)
                .find(|&start| value.get(start..end).is_some_and(|text| self.opens_control(text)))
        {
            *marked += &source[locate(done)..locate(start)];
            *marked += &self.add(Mark::Opening(value[start..end].to_owned()));
            done = end;
        }
        *marked += &source[locate(done)..];
    }

    fn opens_control(&self, text: &str) -> bool {
        let next = self.controls.range::<str, _>((Bound::Included(text), Bound::Unbounded)).next();
        !text.starts_with(|c: char| c.is_alphanumeric() || c.is_whitespace())
            && next.is_some_and(|(spelling, _)| spelling.starts_with(text))
    }

    /// Puts the spellings back in `output`, and notes which are control tokens.
    pub(super) fn resolve(&self, output: &str) -> Rendered {
        let mut stretches = output.split(&self.secret);
        let mut rendered = Rendered { text: stretches.next().unwrap_or_default().to_owned(), ..Rendered::default() };
        for stretch in stretches {
            let parts = stretch.split_at_checked(INDEX_DIGITS);
            let Some((mark, rest)) =
                parts.and_then(|(index, rest)| Some((self.marks.get(index.parse::<usize>().ok()?)?, rest)))
            else {
                rendered.text += stretch;
                continue;
            };
            let start = rendered.text.len();
            let (spelling, token) = match mark {
                Mark::Token(token) => (self.tokenizer.spelling(*token), Some(*token)),
                Mark::Opening(opening) => (opening.as_str(), self.built_token(opening, rest)),
                Mark::Literal => {
                    rendered.literals.push(start);
                    ("", None)
                }
                Mark::Image => {
                    rendered.push_token("", UNFRAMED);
                    ("", None)
                }
            };
            rendered.text.extend([spelling, rest]);
            rendered.tokens.extend(token.map(|token| (start..start + self.tokenizer.spelling(token).len(), token)));
        }
        rendered
    }

    /// The control token that `opening` makes with a known word or a number at the start of `rest`, and signs after it.
    fn built_token(&self, opening: &str, rest: &str) -> Option<u32> {
        let word = first_word(&rest[..rest.floor_char_boundary(MAX_BUILT_BYTES)]);
        if word.is_empty() || !self.words.contains(&word.to_lowercase()) && word.parse::<u32>().is_err() {
            return None;
        }
        let signs = rest[word.len()..].char_indices().take(4).take_while(|(_, c)| !c.is_alphanumeric());
        let ends = signs.map(|(offset, c)| word.len() + offset + c.len_utf8());
        ends.filter_map(|end| self.controls.get(&[opening, &rest[..end]].concat()).copied()).last()
    }
}

impl Rendered {
    /// Appends text of the program's own, in which each spelling is its token.
    pub(super) fn push_markup(&mut self, tokenizer: &Tokenizer, markup: &str) {
        self.tokens.extend(tokenizer.find_added(markup, true).map(shifted(self.text.len())));
        self.text += markup;
    }

    pub(super) fn push_token(&mut self, spelling: &str, token: u32) {
        self.tokens.push(shifted(self.text.len())((0..spelling.len(), token)));
        self.text += spelling;
    }

    /// Appends a stretch between the control tokens of another.
    pub(super) fn push_text_of(&mut self, other: &Self, stretch: Range<usize>) {
        let literals = other.literals[other.literals.partition_point(|&start| start < stretch.start)..].iter();
        let within = literals.take_while(|&&start| start < stretch.end);
        self.literals.extend(within.map(|start| start - stretch.start + self.text.len()));
        self.text += &other.text[stretch];
    }

    /// As [`Tokenizer::encode_up_to`]. A model that expects a BOS token gets exactly one.
    pub(super) fn encode(&self, tokenizer: &Tokenizer, most: usize) -> Encoded {
        let in_text = |stretch: Range<usize>| {
            let found = tokenizer.find_added(&self.text[stretch.clone()], false).map(shifted(stretch.start));
            found.filter(|(range, _)| self.literals.binary_search(&range.start).is_err())
        };
        // They are found only as they are needed: a huge text may have millions.
        let starts = [0].into_iter().chain(self.tokens.iter().map(|(range, _)| range.end));
        let controls = self.tokens.iter().cloned().map(Some).chain([None]);
        let added = starts.zip(controls).flat_map(|(start, control)| {
            let end = control.as_ref().map_or(self.text.len(), |(range, _)| range.start);
            in_text(start..end).chain(control)
        });
        let mut tokens = Vec::new();
        let is_whole = tokenizer.encode_around(&self.text, added, most, &mut tokens);
        if let Some(bos) = tokenizer.bos().filter(|&bos| tokenizer.adds_bos() && tokens.first() != Some(&bos)) {
            tokens.insert(0, bos);
        }
        Encoded { tokens, is_whole }
    }
}

fn shifted(offset: usize) -> impl Fn(Found) -> Found {
    move |(range, token)| (range.start + offset..range.end + offset, token)
}

/// Where something else is joined to a string, given the regions from the one that ends with its opening quote.
/// `None` for a string that may be compared, as in `startswith('[')`, and so has to stay as it is.
fn join_offset(value: &str, around: &[Region]) -> Option<usize> {
    let [Region::Code(before), _, Region::Code(after), ..] = around else { return None };
    let (before, after) = (before.trim_end_matches(['\'', '"']).trim_end(), after.get(1..)?.trim_start());
    if [" in", "==", "!="].iter().any(|comparison| before.ends_with(comparison)) {
        return None;
    }
    if after.starts_with(".format(") {
        return value.find("{}");
    }
    ["+", "~", "}}", "-}}"].iter().any(|next| after.starts_with(next)).then_some(value.len())
}

/// The start of `text` up to the end of its first word; empty if it has none.
fn first_word(text: &str) -> &str {
    let is_letter = |c: char| c.is_alphanumeric() || c == '_';
    let Some(start) = text.find(is_letter) else { return "" };
    &text[..text.len() - text[start..].trim_start_matches(is_letter).len()]
}
