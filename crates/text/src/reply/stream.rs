//! The two ends of a reply's parser.

use std::hash::{BuildHasher, RandomState};

use super::ReplyEvent;
use crate::ToolCall;
use crate::stop::unfinished_start;

/// The text that has arrived and is not yet understood.
#[derive(Clone, Debug, Default)]
pub(super) struct Input {
    pending: String,
    is_closed: bool,
}

impl Input {
    pub(super) fn push(&mut self, text: &str) {
        self.pending += text;
    }

    pub(super) fn close(&mut self) {
        self.is_closed = true;
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Takes the text before the first of `markers`, and that marker, whose index it gives. Without one, it takes
    /// the text that can't be part of one.
    pub(super) fn take_until(&mut self, markers: &[&str]) -> (String, Option<usize>) {
        let marker_at = |start| markers.iter().position(|marker| self.pending[start..].starts_with(marker));
        let found = self.pending.char_indices().find_map(|(start, _)| Some((start, marker_at(start)?)));
        let end = match found {
            Some((start, _)) => start,
            None if self.is_closed => self.pending.len(),
            None => unfinished_start(&self.pending, markers),
        };
        let text = self.pending[..end].to_owned();
        self.pending.drain(..end + found.map_or(0, |(_, index)| markers[index].len()));
        (text, found.map(|(_, index)| index))
    }

    pub(super) fn take_whitespace(&mut self) -> String {
        let length = self.pending.len() - self.pending.trim_start().len();
        self.pending.drain(..length).collect()
    }

    /// `None` while it is too early to tell.
    pub(super) fn starts_with(&self, marker: &str) -> Option<bool> {
        let is_unfinished = self.pending.len() < marker.len() && marker.starts_with(&self.pending);
        (self.is_closed || !is_unfinished).then(|| self.pending.starts_with(marker))
    }

    pub(super) fn skip(&mut self, marker: &str) {
        self.pending.drain(..marker.len());
    }
}

/// Holds back whitespace until text follows it.
#[derive(Clone, Debug, Default)]
struct Trimmer {
    held: String,
    has_text: bool,
}

impl Trimmer {
    fn push(&mut self, text: &str, trims_start: bool) -> String {
        let (visible, space) = text.split_at(text.trim_end().len());
        if visible.is_empty() {
            self.held += space;
            return String::new();
        }
        let text = std::mem::replace(&mut self.held, space.to_owned()) + visible;
        let is_first = !std::mem::replace(&mut self.has_text, true);
        if is_first && trims_start { text.trim_start().to_owned() } else { text }
    }
}

/// The events that are ready. Whitespace that only sets reasoning or a call apart from the text is left out.
#[derive(Clone, Debug)]
pub(super) struct Output {
    events: Vec<ReplyEvent>,
    reasoning: Trimmer,
    text: Trimmer,
    expects_calls: bool,
    /// Whether the prompt ends as in `Assistant:`, so that the model writes the space after it.
    follows_label: bool,
    has_reasoned: bool,
    calls: usize,
    random: RandomState,
}

impl Output {
    pub(super) fn new(expects_calls: bool, follows_label: bool) -> Self {
        let (reasoning, text, random) = Default::default();
        Self {
            events: Vec::new(),
            reasoning,
            text,
            expects_calls,
            follows_label,
            has_reasoned: false,
            calls: 0,
            random,
        }
    }

    pub(super) fn reasoning(&mut self, text: &str) {
        self.has_reasoned = true;
        let text = self.reasoning.push(text, true);
        if !text.is_empty() {
            self.events.push(ReplyEvent::Reasoning(text));
        }
    }

    pub(super) fn text(&mut self, text: &str) {
        let mut text = self.text.push(text, self.follows_label || self.has_reasoned || self.calls > 0);
        if self.text.has_text && !self.expects_calls {
            text += &std::mem::take(&mut self.text.held);
        }
        if !text.is_empty() {
            self.events.push(ReplyEvent::Text(text));
        }
    }

    /// Gives the call an id if the model wrote none.
    pub(super) fn call(&mut self, mut call: ToolCall) {
        self.calls += 1;
        if call.id.is_empty() {
            // Mistral's templates accept nothing but nine letters or digits.
            let digit = |place| char::from_digit((self.random.hash_one((self.calls, place)) % 36) as u32, 36);
            call.id = (0..9).filter_map(digit).collect();
        }
        self.events.push(ReplyEvent::ToolCall(call));
    }

    pub(super) fn close(&mut self) {
        let space = std::mem::take(&mut self.text.held);
        if self.calls == 0 && !space.is_empty() && (self.text.has_text || !self.has_reasoned) {
            self.events.push(ReplyEvent::Text(space));
        }
    }

    pub(super) fn take(&mut self) -> Vec<ReplyEvent> {
        std::mem::take(&mut self.events)
    }
}
