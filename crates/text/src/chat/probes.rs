//! Finding out what a template leaves out of its prompts, by trying it on short conversations.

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
        let mut verdicts = conversations.into_iter().filter_map(|messages| self.shows(messages, self.needs_lists));
        // A template that fails on all of these has demands of its own, and says so when it is used.
        if verdicts.next() == Some(false) && !verdicts.any(|is_shown| is_shown) {
            return Err(Error::UnusableTemplate("it never shows the user's messages".into()));
        }
        Ok(())
    }

    /// Whether the template shows content only as a list of parts, as those of some vision models do.
    pub(super) fn shows_only_lists(&self) -> bool {
        let question = |text: &str| vec![Message::user(text)];
        self.shows(question, false) != Some(true) && self.shows(question, true) == Some(true)
    }

    /// Whether the template leaves system messages out without a word, as Phi-3's first ones do.
    pub(super) fn drops_system(&self) -> bool {
        let as_system = |text: &str| vec![Message::system(text), Message::user("Hello.")];
        let as_user = |text: &str| vec![Message::system("Be brief."), Message::user(text)];
        *self.drops_system.get_or_init(|| {
            self.shows(as_system, self.needs_lists) == Some(false)
                && self.shows(as_user, self.needs_lists) == Some(true)
        })
    }

    /// Whether the outcome depends on the text that `messages` is given, or `None` if the template fails regardless.
    fn shows(&self, messages: fn(&str) -> Vec<Message>, is_listed: bool) -> Option<bool> {
        let content = Content { is_listed, image: None };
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
