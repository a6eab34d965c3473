//! The mends for who speaks when.

use crate::{Message, Part, Role};

/// What the user is made to say where a template needs a turn of the user's, and the conversation has none.
const USER_FILLER: &str = "Continue.";
/// The same for the model. An empty turn would teach it to say nothing.
const ANSWER_FILLER: &str = "OK.";
pub(super) const GAP: &str = "\n\n";

pub(super) fn is_call(message: &Message) -> bool {
    !message.tool_calls.is_empty()
}

/// Whether this is a message of the model's that calls no tool.
pub(super) fn is_answer(message: &Message) -> bool {
    message.role == Role::Assistant && !is_call(message)
}

pub(super) fn is_empty(message: &Message) -> bool {
    message.content.iter().all(|part| matches!(part, Part::Text(text) if text.is_empty()))
}

fn leading_systems(messages: &[Message]) -> usize {
    messages.iter().take_while(|message| message.role == Role::System).count()
}

/// Joins each message to the one before it, where that one `is_open` and this one has its role.
fn join_runs(messages: &mut Vec<Message>, is_open: impl Fn(&Message) -> bool) {
    messages.dedup_by(|next, last| {
        if !is_open(last) || next.role != last.role {
            return false;
        }
        if is_empty(last) {
            last.content.clear();
        } else if !is_empty(next) {
            last.content.push(Part::Text(GAP.into()));
        }
        last.content.append(&mut next.content);
        last.tool_calls.append(&mut next.tool_calls);
        if let Some(more) = next.reasoning.take() {
            match &mut last.reasoning {
                Some(reasoning) => reasoning.extend([GAP, &more]),
                None => last.reasoning = Some(more),
            }
        }
        true
    });
}

pub(super) fn join_systems(messages: &mut Vec<Message>) {
    join_runs(messages, |message| message.role == Role::System);
}

pub(super) fn join_users(messages: &mut Vec<Message>) {
    join_runs(messages, |message| message.role == Role::User);
}

pub(super) fn join_answers(messages: &mut Vec<Message>) {
    join_runs(messages, is_answer);
}

/// A late system message keeps its place, so that the prompt before it stays the same and is found in the cache.
pub(super) fn late_system_as_user(messages: &mut Vec<Message>) {
    let start = leading_systems(messages);
    system_as_user(messages, start);
}

/// Puts each system message from `start` on before the text of the user's next one, or makes it one of the user's.
pub(super) fn system_as_user(messages: &mut Vec<Message>, start: usize) {
    let mut follows_system = false;
    for mut message in messages.split_off(start) {
        let is_system = message.role == Role::System;
        if is_system {
            message.role = Role::User;
        }
        match messages.last_mut().filter(|_| follows_system && message.role == Role::User) {
            Some(last) => {
                last.content.push(Part::Text(GAP.into()));
                last.content.append(&mut message.content);
            }
            None => messages.push(message),
        }
        follows_system = is_system;
    }
}

/// Some templates put the instructions into the last question only while it is the last message. This keeps them there
/// while the model calls tools.
pub(super) fn system_into_open_question(messages: &mut Vec<Message>) {
    let count = leading_systems(messages);
    if messages.last().is_none_or(|last| last.role == Role::User) {
        return;
    }
    let has_images = messages[..count].iter().any(|system| system.images().next().is_some());
    if let Some(question) = messages.iter().rposition(|message| message.role == Role::User).filter(|_| !has_images) {
        messages[..question].rotate_left(count);
    }
    system_as_user(messages, 0);
}

/// Has the user speak first, if a message of the kind does or none does. Compacting a history may leave it so.
pub(super) fn user_before_first(messages: &mut Vec<Message>, is_of_kind: fn(&Message) -> bool) {
    let start = leading_systems(messages);
    let lacks_user = match messages.get(start) {
        Some(first) => first.role != Role::User && is_of_kind(first),
        None => start > 0,
    };
    if lacks_user {
        messages.insert(start, Message::user(USER_FILLER));
    }
}

/// Has the user speak last, if a message of the kind does. Some templates open the model's turn only after the user's.
pub(super) fn user_after_last(messages: &mut Vec<Message>, is_of_kind: fn(&Message) -> bool) {
    if messages.iter().rfind(|message| message.role != Role::System).is_some_and(is_of_kind) {
        messages.push(Message::user(USER_FILLER));
    }
}

/// Makes the user's messages and the model's answers alternate. Calls and results don't count as turns.
/// Two messages of the user's in a row are left for [`join_users`].
pub(super) fn take_turns(messages: &mut Vec<Message>) {
    let mut awaits_answer = false;
    for message in std::mem::take(messages) {
        if message.role == Role::User {
            if awaits_answer && messages.last().is_some_and(|last| last.role != Role::User) {
                messages.push(Message::assistant(ANSWER_FILLER));
            }
            awaits_answer = true;
        } else if message.role == Role::Assistant {
            if !awaits_answer {
                messages.push(Message::user(USER_FILLER));
            }
            awaits_answer = is_call(&message);
        }
        messages.push(message);
    }
}

/// An answer is empty if it was cut off in its reasoning, which then stands in for it.
pub(super) fn fill_empty_answers(messages: &mut [Message]) {
    for message in messages.iter_mut().filter(|message| is_answer(message) && is_empty(message)) {
        let reasoning = message.reasoning.take().filter(|reasoning| !reasoning.is_empty());
        message.content = vec![Part::Text(reasoning.unwrap_or_else(|| ANSWER_FILLER.into()))];
    }
}

/// Some templates demand reasoning in each of the model's messages, and most clients don't send it back.
pub(super) fn fill_empty_reasoning(messages: &mut [Message]) {
    for message in messages.iter_mut().filter(|message| message.role == Role::Assistant) {
        if message.reasoning.as_deref().is_none_or(str::is_empty) {
            message.reasoning = Some("\n".into());
        }
    }
}
