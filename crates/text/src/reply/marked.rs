//! Replies that start with optional reasoning, and go on with text that has blocks of calls in it.

use serde_json::Value as Json;

use super::calls::Failure;
use super::format::{BARE_JSON, CallBlock, Reasoning};
use super::stream::{Input, Output};

/// How often a block's end may turn out to be part of an argument. Each time, the block is parsed again.
const MAX_FALSE_ENDS: usize = 256;

#[derive(Clone, Debug)]
enum State {
    /// Before anything but whitespace.
    Start,
    Reasoning(Reasoning),
    /// After the reasoning, before anything but whitespace.
    AnswerStart,
    Text,
    Call {
        block: CallBlock,
        body: String,
        false_ends: usize,
    },
}

#[derive(Clone, Debug)]
pub(super) struct Marked {
    state: State,
    reasoning: Option<Reasoning>,
    blocks: &'static [CallBlock],
    /// With no tools, nothing is a call.
    tools: Vec<Json>,
}

impl Marked {
    pub(super) fn new(
        reasoning: Option<Reasoning>,
        blocks: &'static [CallBlock],
        prompt_ending: &str,
        tools: &[Json],
    ) -> Self {
        let open = reasoning.filter(|reasoning| reasoning.is_open_after(prompt_ending));
        Self { state: open.map_or(State::Start, State::Reasoning), reasoning, blocks, tools: tools.to_vec() }
    }

    pub(super) fn markers(&self) -> Vec<&'static str> {
        // Gemma 4 opens its reasoning with a token and a word.
        let reasoning = self.reasoning.iter().flat_map(|kind| [kind.open.trim_end_matches("thought"), kind.close]);
        let calls = self
            .blocks
            .iter()
            .flat_map(|block| [block.open].into_iter().chain(block.close).chain(block.syntax.markers()));
        reasoning.chain(calls).filter(|marker| !marker.is_empty()).collect()
    }

    /// Gives false when it needs more input.
    pub(super) fn step(&mut self, input: &mut Input, output: &mut Output) -> bool {
        self.next_state(input, output).map(|next| self.state = next).is_some()
    }

    fn next_state(&mut self, input: &mut Input, output: &mut Output) -> Option<State> {
        let blocks = if self.tools.is_empty() { &[] } else { self.blocks };
        let call = |block| State::Call { block, body: String::new(), false_ends: 0 };
        match &mut self.state {
            State::Start => {
                output.text(&input.take_whitespace());
                match self.reasoning {
                    Some(reasoning) if input.starts_with(reasoning.open)? => {
                        input.skip(reasoning.open);
                        Some(State::Reasoning(reasoning))
                    }
                    _ => Some(State::AnswerStart),
                }
            }
            State::Reasoning(reasoning) => {
                let (text, closed) = input.take_until(&[reasoning.close]);
                output.reasoning(&text);
                closed.map(|_| State::AnswerStart)
            }
            State::AnswerStart => {
                output.text(&input.take_whitespace());
                Some(if blocks.contains(&BARE_JSON) && input.starts_with("{")? { call(BARE_JSON) } else { State::Text })
            }
            State::Text => {
                let marked: Vec<&CallBlock> = blocks.iter().filter(|&block| *block != BARE_JSON).collect();
                let (text, opened) = input.take_until(&Vec::from_iter(marked.iter().map(|block| block.open)));
                output.text(&text);
                opened.map(|index| call(*marked[index]))
            }
            State::Call { block, body, false_ends } => {
                let end = block.close.unwrap_or(block.open);
                let (text, ended) = input.take_until(Some(end).filter(|end| !end.is_empty()).as_slice());
                *body += &text;
                if ended.is_none() && !input.is_closed() {
                    return None;
                }
                match block.syntax.parse(body, &self.tools) {
                    Ok((calls, rest)) => {
                        for call in calls {
                            output.call(call);
                        }
                        output.text(rest);
                    }
                    Err(Failure::InsideValue) if ended.is_some() && *false_ends < MAX_FALSE_ENDS => {
                        let body = std::mem::take(body) + end;
                        return Some(State::Call { block: *block, body, false_ends: *false_ends + 1 });
                    }
                    Err(_) => output.text(&[block.open, body, ended.and(block.close).unwrap_or_default()].concat()),
                }
                Some(if ended.is_some() && block.close.is_none() { call(*block) } else { State::Text })
            }
        }
    }
}
