//! The vocabulary while it is being imported.

use std::collections::HashSet;

use brisq_formats::{Error, Metadata, Result, Strings};
use serde_json::Value as Json;

use super::{damaged, unsupported};
use crate::keys;
use crate::tokenizer::alphabet::SPACE;
use crate::tokenizer::load::MAX_ENTRIES;
use crate::tokenizer::vocabulary::{TokenType, looks_like_control};

/// The score of a token that no merge makes.
const LOWEST_SCORE: f32 = -1e9;

/// llama.cpp parses this markup of Gemma 4's out of a reply's text, so it must be user-defined, not control tokens.
const GEMMA4_VISIBLE: [&str; 7] =
    ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>", "<|\"|>"];

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) spelling: String,
    pub(super) kind: TokenType,
    pub(super) score: f32,
    lstrip: bool,
    rstrip: bool,
}

impl Entry {
    pub(super) fn new(spelling: impl Into<String>, kind: TokenType) -> Self {
        Self { spelling: spelling.into(), kind, score: LOWEST_SCORE, lstrip: false, rstrip: false }
    }
}

/// One slot for each row of the embedding.
pub(super) struct Table(Vec<Option<Entry>>);

impl Table {
    pub(super) fn new(rows: usize) -> Result<Self> {
        if !(1..=MAX_ENTRIES).contains(&rows) {
            return Err(damaged(format_args!("a vocabulary has 1 to {MAX_ENTRIES} tokens, not {rows}")));
        }
        Ok(Self(vec![None; rows]))
    }

    pub(super) fn insert(&mut self, id: u64, entry: Entry) -> Result<()> {
        let rows = self.0.len();
        let Some(slot) = self.slot(id) else {
            let cause = format!("it has a token with id {id}, but the model's embedding has only {rows} rows");
            return Err(Error::new(format!("{cause}; use the tokenizer that belongs to the model")));
        };
        match slot.replace(entry) {
            Some(_) => Err(damaged(format_args!("two tokens have id {id}"))),
            None => Ok(()),
        }
    }

    /// Adds an entry of `added_tokens`. One that has no row, such as an image token of a text model, is left out.
    pub(super) fn add(&mut self, id: Option<u64>, token: &Json) -> Result<()> {
        let (Some(id), Some(spelling)) = (id, token["content"].as_str()) else {
            return Err(damaged("an added token lacks its id or content"));
        };
        if token["single_word"] == true {
            return Err(unsupported(format_args!("single_word, on the added token {spelling:?},")));
        }
        let Some(slot) = self.slot(id) else { return Ok(()) };
        let is_control = token["special"] == true || looks_like_control(spelling) || spelling.starts_with("<unused");
        let kind = match slot {
            Some(entry) if entry.kind.is_control() => entry.kind,
            _ if is_control => TokenType::Control,
            _ => TokenType::UserDefined,
        };
        let lstrip = token["lstrip"] == true;
        let rstrip = token["rstrip"] == true;
        *slot = Some(Entry { lstrip, rstrip, ..Entry::new(spelling, kind) });
        Ok(())
    }

    pub(super) fn make_control(&mut self, spellings: &HashSet<&str>) {
        for entry in self.0.iter_mut().flatten() {
            if !entry.kind.is_control() && spellings.contains(entry.spelling.as_str()) {
                entry.kind = TokenType::Control;
            }
        }
    }

    fn slot(&mut self, id: u64) -> Option<&mut Option<Entry>> {
        self.0.get_mut(usize::try_from(id).ok()?)
    }

    pub(super) fn get(&mut self, id: u64) -> Option<&mut Entry> {
        self.slot(id)?.as_mut()
    }

    pub(super) fn find(&self, spelling: &str) -> Option<u64> {
        self.ids(|entry| entry.spelling == spelling).next().map(u64::from)
    }

    fn ids(&self, wanted: impl Fn(&Entry) -> bool) -> impl Iterator<Item = u32> {
        (0..).zip(&self.0).filter(move |(_, slot)| slot.as_ref().is_some_and(&wanted)).map(|(id, _)| id)
    }

    pub(super) fn write(self, metadata: &mut Metadata) {
        metadata.set(keys::LSTRIP, Vec::from_iter(self.ids(|entry| entry.lstrip)));
        metadata.set(keys::RSTRIP, Vec::from_iter(self.ids(|entry| entry.rstrip)));
        let is_model = |name: &str| metadata.value(keys::MODEL) == Some(&name.into());
        let is_gemma4 = is_model("gemma4");
        let is_sentence_piece = is_gemma4 || is_model("llama") || is_model("t5");

        let mut spellings = Strings::new();
        let mut kinds = Vec::new();
        let mut scores = Vec::new();
        for (id, slot) in self.0.into_iter().enumerate() {
            let mut entry = slot.unwrap_or_else(|| Entry::new(format!("[PAD{id}]"), TokenType::Unused));
            if is_sentence_piece && entry.kind == TokenType::UserDefined {
                // These are matched before spaces are replaced.
                entry.spelling = entry.spelling.replace(SPACE, " ");
            }
            if is_gemma4 && GEMMA4_VISIBLE.contains(&entry.spelling.as_str()) {
                entry.kind = TokenType::UserDefined;
            }
            spellings.push(entry.spelling);
            kinds.push(entry.kind as i32);
            scores.push(entry.score);
        }
        metadata.set(keys::TOKENS, spellings);
        metadata.set(keys::TOKEN_TYPES, kinds);
        if is_sentence_piece {
            metadata.set(keys::SCORES, scores);
        }
    }
}
