//! Conversations, and the templates that turn them into prompts.

mod environment;
mod images;
mod json;
mod limits;
mod marks;
mod message;
mod named;
mod probes;
mod python;
mod searches;
mod source;
mod tools;

use std::borrow::Cow;
use std::fmt;
use std::sync::OnceLock;

use brisq_formats::Metadata;
use minijinja::{Environment, ErrorKind, Value};
use serde_json::{Map, Value as Json, json};

use crate::reply::Format;
use crate::{Encoded, Error, Markup, ReplyParser, Result, Tokenizer, keys};
pub use images::{ImageSyntax, ImageTokens};
use marks::{Marks, Rendered};
use message::{Arguments, Content};
pub use message::{Message, Part, Role, ToolCall};

const MAX_TEMPLATE_BYTES: usize = 1 << 20;
const DEFAULT: &str = "default";
const TOOL_USE: &str = "tool_use";

/// What a template is told besides the messages.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ChatOptions {
    /// The tools that the model may call, each as `{"type": "function", "function": {"name": …}}`.
    pub tools: Vec<Json>,
    /// Ends the prompt with the start of the model's turn. On by default.
    pub add_generation_prompt: bool,
    /// Switches reasoning on or off. `None` leaves it to the template.
    pub thinking: Option<bool>,
    /// More variables for the template, such as `reasoning_effort`.
    pub kwargs: Map<String, Json>,
    /// Text that the model's answer is taken to start with. The reply is the rest of it, and has no reasoning.
    pub prefill: String,
}

impl Default for ChatOptions {
    fn default() -> Self {
        Self {
            tools: Vec::new(),
            add_generation_prompt: true,
            thinking: None,
            kwargs: Map::new(),
            prefill: String::new(),
        }
    }
}

impl ChatOptions {
    fn thinking(&self) -> Option<bool> {
        if self.prefill.is_empty() { self.thinking } else { Some(false) }
    }
}

/// A model's Jinja chat template, tied to its tokenizer.
pub struct ChatTemplate {
    environment: Environment<'static>,
    tokenizer: Tokenizer,
    marks: Marks,
    format: Format,
    knows_tools: OnceLock<bool>,
    drops_system: OnceLock<bool>,
    /// Whether it loses content that isn't a list of parts, as the templates of some vision models do.
    needs_lists: bool,
}

impl ChatTemplate {
    /// The model's own template, or [`Error::NoChatTemplate`]. One named `tool_use` serves chats that have tools.
    /// One that never shows the messages is refused.
    pub fn from_metadata(metadata: &Metadata, tokenizer: &Tokenizer) -> Result<Self> {
        let default = metadata.get(keys::TEMPLATE)?.filter(|source: &&str| !source.trim().is_empty());
        let tool_use = metadata.get(&format!("{}.{TOOL_USE}", keys::TEMPLATE))?;
        let default = named::resolve(default.or(tool_use).ok_or(Error::NoChatTemplate)?, tokenizer)?;
        let tool_use = tool_use.map(|source| named::resolve(source, tokenizer)).transpose()?;
        let template = Self::compile(&default, tool_use.as_deref(), tokenizer)?;
        template.check_shows_messages()?;
        Ok(template)
    }

    /// A template from its source, or from a name such as `mistral-v7-tekken`.
    pub fn new(source: &str, tokenizer: &Tokenizer) -> Result<Self> {
        Self::compile(&named::resolve(source, tokenizer)?, None, tokenizer)
    }

    fn compile(default: &str, tool_use: Option<&str>, tokenizer: &Tokenizer) -> Result<Self> {
        let mut marks = Marks::new(tokenizer);
        let mut environment = environment::environment().map_err(|error| failure(&error, &marks))?;
        for (name, source) in [(DEFAULT, Some(default)), (TOOL_USE, tool_use)] {
            let Some(source) = source else { continue };
            if source.len() > MAX_TEMPLATE_BYTES {
                return Err(Error::Template(format!("it is longer than {MAX_TEMPLATE_BYTES} bytes")));
            }
            let marked = marks.mark_source(&source.trim_start_matches('\u{FEFF}').replace("\r\n", "\n"));
            limits::guard_source(&searches::with_early_exits(&marked))
                .and_then(|guarded| environment.add_template_owned(name, guarded))
                .map_err(|error| failure(&error, &marks))?;
        }
        for (name, token) in [("bos_token", tokenizer.bos()), ("eos_token", tokenizer.eos())] {
            environment.add_global(name, token.map(|token| marks.mark_token(token)).unwrap_or_default());
        }
        let format = Format::of_template(tool_use.unwrap_or(default), tokenizer);
        let mut template = Self {
            environment,
            tokenizer: tokenizer.clone(),
            marks,
            format,
            knows_tools: OnceLock::new(),
            drops_system: OnceLock::new(),
            needs_lists: false,
        };
        template.needs_lists = template.shows_only_lists();
        Ok(template)
    }

    /// The prompt for a conversation. Only the template makes control tokens, and a model that expects a BOS token
    /// gets exactly one.
    pub fn encode(&self, messages: &[Message], options: &ChatOptions) -> Result<Vec<u32>> {
        self.encode_with_images(messages, options, &[])
    }

    /// The same for messages with images, of which `images` has one for each.
    pub fn encode_with_images(
        &self,
        messages: &[Message],
        options: &ChatOptions,
        images: &[ImageTokens],
    ) -> Result<Vec<u32>> {
        self.encode_up_to(messages, options, images, usize::MAX).map(|encoded| encoded.tokens)
    }

    /// The same, with a bound as that of [`Tokenizer::encode_up_to`].
    pub fn encode_up_to(
        &self,
        messages: &[Message],
        options: &ChatOptions,
        images: &[ImageTokens],
        most: usize,
    ) -> Result<Encoded> {
        Ok(self.rendered(messages, options, images)?.encode(&self.tokenizer, most))
    }

    /// The prompt as text, for display. Tokenizing it again would let a message's text become control tokens.
    pub fn render(&self, messages: &[Message], options: &ChatOptions) -> Result<String> {
        self.render_with_images(messages, options, &[])
    }

    /// The same for messages with images. Each run of rows shows as one placeholder.
    pub fn render_with_images(
        &self,
        messages: &[Message],
        options: &ChatOptions,
        images: &[ImageTokens],
    ) -> Result<String> {
        Ok(self.rendered(messages, options, images)?.text)
    }

    /// A parser for the reply to `prompt`, which [`ChatTemplate::encode`] made with `options`.
    pub fn reply_parser(&self, prompt: &[u32], options: &ChatOptions) -> ReplyParser {
        ReplyParser::new(self.format, &self.ending(prompt, options), options)
    }

    /// How the reply to such a prompt is written.
    pub fn markup(&self, prompt: &[u32], options: &ChatOptions) -> Markup {
        self.format.markup(&self.ending(prompt, options), options.thinking() != Some(false))
    }

    /// The markup that a reply continues.
    fn ending(&self, prompt: &[u32], options: &ChatOptions) -> String {
        if self.format.is_harmony() && !options.prefill.is_empty() {
            return self.format.skip_reasoning("<|start|>assistant", false).to_owned();
        }
        // Enough for any marker, even if it is spelled out byte by byte.
        let ending = &prompt[prompt.len().saturating_sub(48)..];
        self.tokenizer.decoder().showing_control().decode(ending)
    }

    /// Whether the template shows the model its tools.
    fn knows_tools(&self) -> bool {
        *self.knows_tools.get_or_init(|| {
            let parameters = json!({ "type": "object", "properties": {} });
            let function = json!({ "name": "tool_probe", "description": "", "parameters": parameters });
            let tools = vec![json!({ "type": "function", "function": function })];
            let options = ChatOptions { tools, ..Default::default() };
            let content = Content { is_listed: self.needs_lists, image: None };
            let prompt = self.run(&[Message::user("?")], &options, content, Arguments::Parsed);
            prompt.ok().is_none_or(|prompt| prompt.contains("tool_probe"))
        })
    }

    /// A template that knows of images places them. For any other, they are part of the text.
    fn rendered(&self, messages: &[Message], options: &ChatOptions, images: &[ImageTokens]) -> Result<Rendered> {
        let lost = || Error::Template("it has no place for each of the images".into());
        if messages.iter().flat_map(Message::images).count() != images.len() {
            return Err(lost());
        }
        let attempt = |image: Option<&str>| {
            let rendered = self.unexpanded(messages, options, Content { is_listed: self.needs_lists, image })?;
            rendered.with_images(&self.tokenizer, images).ok_or_else(lost)
        };
        attempt(None)
            .or_else(|error| if images.is_empty() { Err(error) } else { attempt(Some(&self.marks.mark_image())) })
    }

    fn unexpanded(&self, messages: &[Message], options: &ChatOptions, content: Content) -> Result<Rendered> {
        let has_calls = messages.iter().any(|message| !message.tool_calls.is_empty());
        let mut messages = Cow::Borrowed(messages);
        if messages.iter().any(|message| message.role == Role::System) && self.drops_system() {
            messages = probes::without_system_role(&messages).into();
        }
        if (has_calls || !options.tools.is_empty()) && !self.knows_tools() {
            messages = tools::spelled_out(&messages, &options.tools, self.format.calls).into();
        }
        let messages = &*messages;
        let mut output = self.run(messages, options, content, Arguments::Parsed);
        // Templates disagree on whether a call's arguments are an object or its text.
        if has_calls && output.as_ref().is_err_and(|error| error.kind() == ErrorKind::InvalidOperation) {
            output = self.run(messages, options, content, Arguments::AsText).or(output);
        }
        let mut rendered = self.marks.resolve(&output.map_err(|error| failure(&error, &self.marks))?);
        if options.thinking() == Some(false) && options.add_generation_prompt {
            let may_call = !options.tools.is_empty() && options.prefill.is_empty();
            rendered.push_markup(&self.tokenizer, self.format.skip_reasoning(&rendered.text, may_call));
            rendered.text += &options.prefill;
        }
        Ok(rendered)
    }

    fn run(
        &self,
        messages: &[Message],
        options: &ChatOptions,
        content: Content,
        form: Arguments,
    ) -> Result<String, minijinja::Error> {
        let has_tools = !options.tools.is_empty();
        let mut variables = vec![("documents", Value::from(()))];
        if let Some(thinking) = options.thinking() {
            variables.extend([("enable_thinking", thinking.into()), ("thinking", thinking.into())]);
            if !thinking && self.format.is_harmony() {
                variables.push(("reasoning_effort", "low".into()));
            }
        }
        variables.extend(options.kwargs.iter().map(|(name, value)| (name.as_str(), json::to_value(value))));
        let to_value = |message: &Message| {
            let mark = |text: String| if message.role == Role::Tool { self.marks.mark_result(&text) } else { text };
            json::to_value(&message.to_json(message.content_json(content, mark), form))
        };
        variables.extend([
            ("messages", messages.iter().map(to_value).collect()),
            ("tools", if has_tools { options.tools.iter().map(json::to_value).collect() } else { ().into() }),
            ("add_generation_prompt", options.add_generation_prompt.into()),
        ]);
        let mut environment = self.environment.clone();
        environment.set_fuel(Some(limits::fuel(messages.len())));
        let for_tools = environment.get_template(TOOL_USE).ok().filter(|_| has_tools);
        for_tools.map_or_else(|| environment.get_template(DEFAULT), Ok)?.render(Value::from_pairs(variables))
    }
}

fn failure(error: &minijinja::Error, marks: &Marks) -> Error {
    let mut cause = error;
    while let Some(inner) = std::error::Error::source(cause).and_then(|inner| inner.downcast_ref()) {
        cause = inner;
    }
    let description = match (cause.kind(), cause.detail()) {
        (ErrorKind::OutOfFuel, _) => "it takes too much time or memory".to_owned(),
        (ErrorKind::InvalidOperation, Some(detail)) => detail.to_owned(),
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
    };
    let description: String = marks.resolve(&description).text.chars().take(1000).collect();
    let line = cause.line().or(error.line()).map(|line| format!(" (line {line})")).unwrap_or_default();
    Error::Template(description + &line)
}

impl fmt::Debug for ChatTemplate {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("ChatTemplate").field("format", &self.format).finish_non_exhaustive()
    }
}
