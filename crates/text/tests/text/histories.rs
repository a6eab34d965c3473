//! Random histories of the kinds that agents send, and the check that a prompt shows all of one.

use brisq_text::{ChatOptions, ChatTemplate, Message, Role, ToolCall};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;

use crate::support::with_tools;

#[derive(Clone, Copy, Debug)]
enum Id {
    Own,
    Foreign,
    Repeated,
    Missing,
}

#[derive(Clone, Copy, Debug)]
enum Results {
    InOrder,
    Reversed,
    AfterUser,
    Lost,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    System,
    User,
    Answer { has_text: bool, has_reasoning: bool },
    Calls { count: usize, has_text: bool, has_reasoning: bool, is_cut_off: bool, id: Id, results: Results },
    ResultOfLostCall,
}

#[derive(Clone, Debug)]
pub(crate) struct History {
    steps: Vec<Step>,
    has_tools: bool,
}

pub(crate) fn histories() -> impl Strategy<Value = History> {
    let ids = select(&[Id::Own, Id::Foreign, Id::Repeated, Id::Missing][..]);
    let results = select(&[Results::InOrder, Results::Reversed, Results::AfterUser, Results::Lost][..]);
    let calls = (1..4_usize, any::<[bool; 3]>(), ids, results).prop_map(
        |(count, [has_text, has_reasoning, is_cut_off], id, results)| Step::Calls {
            count,
            has_text,
            has_reasoning,
            is_cut_off,
            id,
            results,
        },
    );
    let step = prop_oneof![
        2 => Just(Step::System),
        3 => Just(Step::User),
        2 => any::<[bool; 2]>().prop_map(|[has_text, has_reasoning]| Step::Answer { has_text, has_reasoning }),
        3 => calls,
        1 => Just(Step::ResultOfLostCall),
    ];
    (prop::collection::vec(step, 1..8), any::<bool>()).prop_map(|(steps, has_tools)| History { steps, has_tools })
}

/// A conversation, and each text in it but the reasoning, which a template may leave out.
#[derive(Default)]
struct Written {
    messages: Vec<Message>,
    texts: Vec<String>,
}

impl Written {
    fn text(&mut self) -> String {
        let text = format!("Text-{}.", self.texts.len());
        self.texts.push(text.clone());
        text
    }

    fn say(&mut self, role: Role) {
        let text = self.text();
        self.messages.push(Message::new(role, text));
    }

    fn reply(&mut self, has_text: bool, has_reasoning: bool) -> Message {
        let mut message = Message::assistant(if has_text { self.text() } else { String::new() });
        message.reasoning = has_reasoning.then(|| "Let me see.".into());
        message
    }

    fn call(&mut self, id: Id, is_cut_off: bool) -> ToolCall {
        let city = self.text();
        let id = match id {
            Id::Own => format!("id{:07}", self.texts.len()),
            Id::Foreign => format!("toolu_01A-{}", self.texts.len()),
            Id::Repeated => "call_0".into(),
            Id::Missing => String::new(),
        };
        let end = if is_cut_off { "" } else { "\"}" };
        ToolCall::new(id, "weather", format!(r#"{{"city": "{city}{end}"#))
    }

    fn result(&mut self, id: &str) {
        let mut result = Message::new(Role::Tool, self.text());
        result.tool_call_id = Some(id.to_owned()).filter(|id| !id.is_empty());
        self.messages.push(result);
    }

    fn add(&mut self, step: Step) {
        match step {
            Step::System => self.say(Role::System),
            Step::User => self.say(Role::User),
            Step::ResultOfLostCall => self.result("call_lost"),
            Step::Answer { has_text, has_reasoning } => {
                let answer = self.reply(has_text, has_reasoning);
                self.messages.push(answer);
            }
            Step::Calls { count, has_text, has_reasoning, is_cut_off, id, results } => {
                let mut calling = self.reply(has_text, has_reasoning);
                calling.tool_calls = (0..count).map(|_| self.call(id, is_cut_off)).collect();
                let mut answered = calling.tool_calls.clone();
                self.messages.push(calling);
                match results {
                    Results::InOrder => {}
                    Results::Reversed => answered.reverse(),
                    Results::AfterUser => self.say(Role::User),
                    Results::Lost => answered.clear(),
                }
                for call in answered {
                    self.result(&call.id);
                }
            }
        }
    }
}

pub(crate) fn check(template: &ChatTemplate, history: &History) -> Result<(), TestCaseError> {
    let mut written = Written::default();
    for &step in &history.steps {
        written.add(step);
    }
    let mut options = if history.has_tools { with_tools() } else { ChatOptions::default() };
    // FireFunction's template fails without these.
    options.kwargs.extend([("datetime".into(), json!("today")), ("functions".into(), json!("[]"))]);
    let prompt = template.render(&written.messages, &options)?;
    for text in &written.texts {
        prop_assert!(prompt.contains(text), "the prompt lacks {}", text);
    }
    Ok(())
}
