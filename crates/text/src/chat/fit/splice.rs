//! Putting the text beside a call where the model wrote it, for templates that leave it out or put it after the result.
//!
//! The template gets the call without the text, and with a numbered mark before its name. That shows where the call
//! starts in the prompt.

use super::turns::{is_call, is_empty};
use crate::chat::marks::{Marks, Rendered};
use crate::{Error, Message, Result};

/// Takes the text from beside each call, and marks the call with the text's number.
pub(super) fn take_texts(messages: &mut [Message], marks: &Marks) -> Vec<String> {
    let mut texts = Vec::new();
    for message in messages {
        if is_call(message) && !is_empty(message) && message.images().next().is_none() {
            message.tool_calls[0].name.insert_str(0, &marks.mark_call(texts.len()));
            texts.push(message.text());
            message.content.clear();
        }
    }
    texts
}

/// Puts each text before the `opening` of its call.
pub(super) fn put_texts(mut rendered: Rendered, texts: &[String], opening: Option<&str>) -> Result<Rendered> {
    if texts.is_empty() {
        return Ok(rendered);
    }
    let mut insertions = Vec::new();
    for &(offset, number) in &rendered.calls {
        // A template may name the tool again in the result.
        let is_next = number == insertions.len() && number < texts.len();
        if is_next && let Some(before) = opening.and_then(|opening| rendered.text[..offset].strip_suffix(opening)) {
            insertions.push((before.len(), texts[number].as_str()));
        }
    }
    if insertions.len() < texts.len() || !insertions.is_sorted_by_key(|&(offset, _)| offset) {
        return Err(Error::Template("it has no place for the text beside a call".into()));
    }
    rendered.insert_texts(&insertions);
    Ok(rendered)
}
