//! The short conversations that show whether a template needs a mend.

use super::Mend;
use crate::{Message, ToolCall};
use Turn::*;

pub(in crate::chat) const TOOL: &str = "tool_probe";

/// A kind of message.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Turn {
    System,
    User,
    Answer,
    EmptyAnswer,
    Call,
    TwoCalls,
    TextAndCall,
    ReasoningTextAndCall,
    CallWithLongId,
    CallsWithoutIds,
    CutOffCall,
    CallWithList,
    /// The result of the oldest call that has none, if there is such a call.
    Output,
    /// A result that doesn't say which call it answers.
    BareOutput,
}

/// Each mend with its samples, in the order of [`Mend`].
pub(super) const SAMPLES: &[(Mend, &[&[Turn]])] = &[
    (
        Mend::LateSystemAsUser,
        &[
            &[System, User, Answer, System, User],
            &[User, Answer, System, User],
            &[System, User, System],
            &[User, Call, Output, System],
        ],
    ),
    (Mend::JoinSystems, &[&[System, System, System, User]]),
    (Mend::SystemAsUser, &[&[System, User], &[System, User, Answer, User]]),
    (Mend::UserAfterLastCall, &[&[User, Call]]),
    (Mend::UserAfterLastAnswer, &[&[User, Answer]]),
    (Mend::SystemIntoOpenQuestion, &[&[System, User, Call, Output]]),
    (Mend::CallsAsText, &[&[User, Call, Output], &[User, Call, Output, Call, Output, Answer, User]]),
    (Mend::StrayResultsAsUser, &[&[User, Output], &[User, Answer, Output], &[User, Call, User, Output]]),
    (Mend::OneCallPerMessage, &[&[User, TwoCalls, Output, Output]]),
    (
        Mend::LinkResults,
        &[
            &[User, Call, BareOutput],
            &[User, Call, Output, Output],
            &[User, CallsWithoutIds, BareOutput, BareOutput, CallsWithoutIds, BareOutput],
        ],
    ),
    (Mend::ShortIds, &[&[User, CallWithLongId, Output]]),
    (Mend::ArgumentsAsObjects, &[&[User, CutOffCall, Output], &[User, CallWithList, Output]]),
    (Mend::JoinAnswers, &[&[User, Answer, Answer, User]]),
    (Mend::AllTextApartFromCalls, &[&[User, TextAndCall, Output]]),
    (Mend::PastTextApartFromCalls, &[&[User, TextAndCall, Output, Answer, User]]),
    (Mend::ReasoningIntoText, &[&[User, ReasoningTextAndCall, Output]]),
    (Mend::UserBeforeFirstCall, &[&[System, Call, Output], &[Call, Output, Answer, User]]),
    (Mend::UserBeforeFirstAnswer, &[&[System, Answer, User], &[Answer, User], &[Answer, Call, Output]]),
    (Mend::JoinUsers, &[&[User, User]]),
    (Mend::TakeTurns, &[&[User, Call, Output, User]]),
    (Mend::FillEmptyAnswers, &[&[User, EmptyAnswer, User]]),
    (Mend::FillEmptyReasoning, &[&[User, Answer, User]]),
    (Mend::SpliceTextBeforeCalls, &[&[User, TextAndCall, Output], &[User, TextAndCall, Output, Answer, User]]),
];

/// A conversation, and what its prompt has to show.
#[derive(Default)]
pub(super) struct Sample {
    pub(super) messages: Vec<Message>,
    /// The texts that have to stand in this order.
    pub(super) in_order: Vec<String>,
    /// Instructions and arguments, which a template may move.
    pub(super) anywhere: Vec<String>,
}

impl Sample {
    pub(super) fn new(turns: &[Turn]) -> Self {
        let mut sample = Self::default();
        let mut unanswered = Vec::new();
        for &turn in turns {
            let mut message = match turn {
                System => Message::system(sample.text_anywhere()),
                User => Message::user(sample.text_in_order()),
                Answer | TextAndCall | ReasoningTextAndCall => Message::assistant(sample.text_in_order()),
                Output | BareOutput => {
                    let call = unanswered.pop().unwrap_or_else(|| ToolCall::new("lostcall1", TOOL, ""));
                    Message::tool_result(&call, sample.text_in_order())
                }
                _ => Message::assistant(""),
            };
            match turn {
                System | User | Answer | EmptyAnswer | Output => {}
                BareOutput => message = Message::new(message.role, message.text()),
                TwoCalls | CallsWithoutIds => message.tool_calls = vec![sample.call(turn), sample.call(turn)],
                _ => message.tool_calls = vec![sample.call(turn)],
            }
            if turn == ReasoningTextAndCall {
                message.reasoning = Some("Thinking.".into());
            }
            unanswered.extend(message.tool_calls.iter().rev().cloned());
            sample.messages.push(message);
        }
        sample
    }

    fn call(&mut self, turn: Turn) -> ToolCall {
        let value = self.text_anywhere();
        let id = match turn {
            CallWithLongId => format!("call_{value}"),
            CallsWithoutIds => String::new(),
            _ => format!("probe{:04}", self.anywhere.len()),
        };
        let arguments = match turn {
            CutOffCall => format!(r#"{{"value": "{value}"#),
            CallWithList => format!(r#"["{value}"]"#),
            _ => format!(r#"{{"value": "{value}"}}"#),
        };
        ToolCall::new(id, TOOL, arguments)
    }

    /// Digits pass unchanged through every escape and change of case.
    fn new_text(&self) -> String {
        format!("90817263{:02}", self.in_order.len() + self.anywhere.len())
    }

    fn text_in_order(&mut self) -> String {
        let text = self.new_text();
        self.in_order.push(text.clone());
        text
    }

    fn text_anywhere(&mut self) -> String {
        let text = self.new_text();
        self.anywhere.push(text.clone());
        text
    }
}
