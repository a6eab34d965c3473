//! Finding out what a template leaves out of its prompts, by trying it on short conversations.

use serde_json::json;

use super::message::{Arguments, Content};
use super::{ChatOptions, ChatTemplate, Message, Part, Role};
use crate::{Error, Result};

impl ChatTemplate {
    /// Fails for a template whose prompt is the same whatever the user says.
    pub fn check_shows_messages(&self) -> Result<()> {
        let conversations: [fn(&str) -> Vec<Message>; 3] = [
            |text| vec![Message::user(text)],
            |text| vec![Message::system("Be brief."), Message::user(text)],
            |text| vec![Message::user(text), Message::assistant("Yes."), Message::user(text)],
        ];
        let mut verdicts =
            conversations.into_iter().filter_map(|messages| self.shows(messages, self.needs_typed_content)).peekable();
        // A template that fails on all of these has demands of its own, and says so when it is used.
        let has_verdict = verdicts.peek().is_some();
        if has_verdict && !verdicts.any(|is_shown| is_shown) {
            return Err(Error::UnusableTemplate("it never shows the user's messages".into()));
        }
        Ok(())
    }

    /// Whether the template shows content only as a list of parts, as those of some vision models do.
    pub(super) fn shows_only_typed_content(&self) -> bool {
        let question = |text: &str| vec![Message::user(text)];
        self.shows(question, false) != Some(true) && self.shows(question, true) == Some(true)
    }

    /// Whether the template shows the model its tools.
    pub(super) fn supports_tools(&self) -> bool {
        *self.supports_tools.get_or_init(|| {
            let parameters = json!({ "type": "object", "properties": {} });
            let function = json!({ "name": "tool_probe", "description": "", "parameters": parameters });
            let tools = vec![json!({ "type": "function", "function": function })];
            let options = ChatOptions { tools, ..Default::default() };
            let content = Content { is_typed: self.needs_typed_content, image: None };
            let prompt = self.run(&[Message::user("?")], &options, content, Arguments::Parsed);
            prompt.ok().is_none_or(|prompt| prompt.contains("tool_probe"))
        })
    }

    /// Whether the template leaves system messages out silently, as Phi-3's first ones do.
    pub(super) fn drops_system(&self) -> bool {
        let as_system = |text: &str| vec![Message::system(text), Message::user("Hello.")];
        let as_user = |text: &str| vec![Message::system("Be brief."), Message::user(text)];
        *self.drops_system.get_or_init(|| {
            self.shows(as_system, self.needs_typed_content) == Some(false)
                && self.shows(as_user, self.needs_typed_content) == Some(true)
        })
    }

    /// Whether the prompt changes with the text that `messages` is given. `None` means that the template fails in the
    /// same way for any text.
    fn shows(&self, messages: fn(&str) -> Vec<Message>, is_typed: bool) -> Option<bool> {
        let content = Content { is_typed, image: None };
        let outcome = |text| {
            let prompt = self.run(&messages(text), &ChatOptions::default(), content, Arguments::Parsed);
            prompt.map_err(|error| error.to_string())
        };
        let first = outcome("Is this shown?");
        let differs = first != outcome("Or that?");
        (differs || first.is_ok()).then_some(differs)
    }
}

/// The conversation with each system message at the start of the user's next one, or as a user's message of its own.
pub(super) fn without_system_role(messages: &[Message]) -> Vec<Message> {
    let mut merged: Vec<Message> = Vec::new();
    let mut follows_system = false;
    for message in messages {
        let role = if message.role == Role::System { Role::User } else { message.role };
        match merged.last_mut().filter(|_| follows_system && role == Role::User) {
            Some(last) => {
                last.content.push(Part::Text("\n\n".into()));
                last.content.extend(message.content.iter().cloned());
            }
            None => merged.push(Message { role, ..message.clone() }),
        }
        follows_system = message.role == Role::System;
    }
    merged
}
