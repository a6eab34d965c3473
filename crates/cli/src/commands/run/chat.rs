//! The interactive chat.

use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use brisq::{Image, Message, Model, Prompt, Request};
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};

use super::{question, reply};
use crate::interrupt::Interrupt;
use crate::lines::{Line, Lines};
use crate::{console, stdin};

const IMAGE: &str = "/image";
const HELP: &str = "\
/image FILE  add an image to the next message
/clear       forget the conversation
/exit        leave, as Ctrl-D does
/help        show this
Ctrl-C stops a reply. End a line with \\ to go on in the next one.";

pub(super) struct Chat {
    model: Model,
    request: Request,
    system: Option<Message>,
    /// Each question with its answer.
    turns: Vec<[Message; 2]>,
    /// Otherwise the oldest are dropped when the context fills.
    pub(super) keeps_all_turns: bool,
    /// Whether each input is continued by itself, with no template and no history.
    raw: bool,
    /// The images for the next question.
    images: Vec<Image>,
}

impl Chat {
    pub(super) fn new(model: Model, request: Request, system: Option<Message>, raw: bool, images: Vec<Image>) -> Self {
        Self { model, request, system, turns: Vec::new(), keeps_all_turns: false, raw, images }
    }

    /// `first` is a message, even if it looks like a command.
    pub(super) fn run(mut self, first: Option<String>, single_turn: bool) -> Result<()> {
        let mut input = Input::open()?;
        let mut next = first.map_or_else(|| self.next_question(&mut input), |text| Ok(Some(text)))?;
        while let Some(text) = next {
            match self.answer(text) {
                answered if single_turn => return answered,
                // At a terminal, one failed reply shouldn't cost the conversation.
                Err(error) if input.is_terminal() && (error.is::<brisq::Error>() || error.is::<reply::CutOff>()) => {
                    console::note(&crate::errors::describe(&error));
                }
                answered => answered?,
            }
            next = self.next_question(&mut input)?;
        }
        Ok(())
    }

    /// Carries out commands until a message comes, or the end.
    fn next_question(&mut self, input: &mut Input) -> Result<Option<String>> {
        while let Some(text) = input.message()? {
            match text.trim() {
                "" => {}
                "/exit" | "/quit" | "/bye" => break,
                "/help" | "/?" => console::note(HELP),
                "/clear" => {
                    self.turns.clear();
                    self.images.clear();
                    console::note("The conversation is forgotten.");
                }
                line if line.split_whitespace().next() == Some(IMAGE) => {
                    match self.add_image(line[IMAGE.len()..].trim()) {
                        Err(error) if input.is_terminal() => console::note(&crate::errors::describe(&error)),
                        added => added?,
                    }
                }
                _ => return Ok(Some(text)),
            }
        }
        Ok(None)
    }

    fn add_image(&mut self, file: &str) -> Result<()> {
        ensure!(!file.is_empty(), "name a file, as in {IMAGE} photo.jpg");
        let image = question::open_typed_image(file)?;
        if !self.model.accepts_images() {
            // The error tells why.
            self.model.tokenizer().encode_chat(&[Message::user("").with_image(image.clone())], &self.request.chat)?;
        }
        console::note(&format!("The next message has this image of {} x {} pixels.", image.width(), image.height()));
        self.images.push(image);
        Ok(())
    }

    fn answer(&mut self, text: String) -> Result<()> {
        let interrupt = Interrupt::catch();
        let images = std::mem::take(&mut self.images);
        if self.raw {
            self.request.prompt = question::raw_prompt(text, images);
            return reply::stream(&mut self.model, &self.request, Some(&interrupt)).map(drop);
        }
        let question = question::message(text, images);
        if !self.keeps_all_turns {
            self.make_room(&question)?;
        }
        self.request.prompt = Prompt::Chat(self.messages(0, &question));
        let reply = reply::stream(&mut self.model, &self.request, Some(&interrupt))?;
        if !reply.text.is_empty() {
            self.turns.push([question, reply.to_message()]);
        }
        Ok(())
    }

    /// Drops the oldest turns once less than a quarter of the context is left for the reply. It frees half, because
    /// what stays has to be read again each time.
    fn make_room(&mut self, question: &Message) -> Result<()> {
        let context = self.model.context();
        let needed = self.request.max_tokens.unwrap_or(usize::MAX).min(context / 4).max(1);
        let free = |skipped| -> Result<usize> {
            let prompt = self.model.tokenizer().encode_chat(&self.messages(skipped, question), &self.request.chat)?;
            Ok(context.saturating_sub(prompt.len()))
        };
        // A question that doesn't fit by itself will be refused, and should cost no history.
        if free(0)? >= needed || free(self.turns.len())? == 0 {
            return Ok(());
        }
        let mut dropped = self.turns.len().min(1);
        while dropped < self.turns.len() && free(dropped)? < context / 2 {
            dropped += 1;
        }
        match self.turns.drain(..dropped).len() {
            0 => {}
            1 => log::warn!("the context is full, so the oldest turn is dropped"),
            count => log::warn!("the context is full, so the {count} oldest turns are dropped"),
        }
        Ok(())
    }

    fn messages(&self, skipped_turns: usize, question: &Message) -> Vec<Message> {
        self.system.iter().chain(self.turns[skipped_turns..].as_flattened()).chain([question]).cloned().collect()
    }
}

/// A terminal with editing and history, or else plain lines.
enum Input {
    Terminal(Box<DefaultEditor>),
    /// With the lines that have arrived and are not used yet.
    Plain(Lines, VecDeque<Line>),
}

impl Input {
    fn open() -> Result<Self> {
        if !stdin::is_redirected() {
            console::note("Type a message, or /help. Ctrl-D leaves.");
        }
        if stdin::is_redirected() || !console::style().line_editing {
            return Ok(Self::Plain(Lines::open(Path::new(stdin::NAME))?, VecDeque::new()));
        }
        // Where replies are redirected, the prompts must still reach the terminal.
        let behavior = if io::stdout().is_terminal() { Behavior::Stdio } else { Behavior::PreferTerm };
        let config = Config::builder().auto_add_history(true).behavior(behavior).build();
        Ok(Self::Terminal(Box::new(DefaultEditor::with_config(config).context("cannot use the terminal")?)))
    }

    fn is_terminal(&self) -> bool {
        matches!(self, Self::Terminal(_)) || !stdin::is_redirected()
    }

    /// The next message, of several lines if they end in backslashes. Ctrl-C makes it empty.
    fn message(&mut self) -> Result<Option<String>> {
        let mut message = String::new();
        loop {
            let prompt = if message.is_empty() { "> " } else { ". " };
            let _color = self.is_terminal().then(console::InputColor::start);
            let line = match self {
                Self::Terminal(editor) => editor.readline(prompt),
                Self::Plain(lines, arrived) => {
                    if !stdin::is_redirected() {
                        console::write_error_stream(prompt);
                    }
                    if arrived.is_empty() {
                        arrived.extend(lines.next_lines()?);
                    }
                    arrived.pop_front().map(|line| line.text).ok_or(ReadlineError::Eof)
                }
            };
            match line {
                Ok(line) => match line.strip_suffix('\\') {
                    Some(start) => message.extend([start, "\n"]),
                    None => return Ok(Some(message + line.as_str())),
                },
                Err(ReadlineError::Interrupted) => {
                    console::note("To leave, press Ctrl-D or type /exit.");
                    return Ok(Some(String::new()));
                }
                Err(ReadlineError::Eof) => return Ok(Some(message).filter(|message| !message.is_empty())),
                Err(error) => return Err(error).context("cannot read standard input"),
            }
        }
    }
}
