//! The texts to embed: one argument, or the lines or JSON Lines of a file or a pipe.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value as Json};

use crate::args::WrongUsage;
use crate::lines::{Line, Lines};
use crate::text::{Escapes, STDIN};

/// Where a JSON object's text is looked for, in this order.
const TEXT_FIELDS: [&str; 4] = ["text", "input", "content", "prompt"];

#[derive(clap::Args)]
#[command(next_help_heading = "Texts")]
pub(super) struct InputArgs {
    /// One text
    #[arg(short, long, value_name = "TEXT", conflicts_with = "file")]
    prompt: Option<String>,
    /// A file with a text on each line, or JSON Lines; - is standard input, which is the default
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// How to read the lines [default: by the file's name, or else by its first line]
    #[arg(long, value_name = "FORMAT")]
    input_format: Option<Format>,
    /// The field of each JSON object that holds its text [default: text, input, content or prompt]
    #[arg(long, value_name = "NAME")]
    field: Option<String>,
    /// Cut -p into several texts wherever this stands
    #[arg(long, value_name = "STRING", requires = "prompt", conflicts_with = "file")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    embd_separator: Option<String>,
    #[command(flatten)]
    pub(super) escapes: Escapes,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
enum Format {
    Lines,
    Jsonl,
}

impl Format {
    /// Its start is enough, so that JSON which is damaged, indented or one list is reported and not embedded.
    fn of_first_line(line: &str) -> Self {
        let start: String = line.chars().filter(|character| !character.is_whitespace()).take(3).collect();
        let only_opens = matches!(start.as_str(), "{" | "[" | "[{");
        let reaches_string = ["{\"", "[\"", "[{\""].into_iter().any(|json| start.starts_with(json));
        if only_opens || reaches_string { Self::Jsonl } else { Self::Lines }
    }
}

/// A text, and where it came from.
pub(super) struct Item {
    /// Its line, if it is from a file.
    pub(super) line: Option<usize>,
    pub(super) text: String,
    /// The JSON object that held it.
    pub(super) record: Option<Map<String, Json>>,
}

pub(super) struct Input<'a> {
    args: &'a InputArgs,
    arguments: Vec<Item>,
    lines: Option<Lines>,
    format: Option<Format>,
    texts: usize,
    has_warned: bool,
}

impl InputArgs {
    pub(super) fn open(&self) -> Result<Input<'_>> {
        let mut input =
            Input { args: self, arguments: Vec::new(), lines: None, format: None, texts: 0, has_warned: false };
        if let Some(prompt) = &self.prompt {
            let prompt = self.escapes.in_argument(prompt)?;
            let texts = match &self.embd_separator {
                Some(separator) => prompt.split(&self.escapes.in_argument(separator)?).collect(),
                None => vec![prompt.as_str()],
            };
            input.arguments.extend(texts.into_iter().map(|text| Item { line: None, text: text.into(), record: None }));
            return Ok(input);
        }
        let has_input = self.file.is_some() || !io::stdin().is_terminal();
        ensure!(has_input, WrongUsage("no text is given; add -p TEXT or -f FILE, or pipe lines in".into()));
        let path = self.file.as_deref().unwrap_or(Path::new(STDIN));
        let is_named_json = path
            .extension()
            .is_some_and(|own| ["jsonl", "ndjson", "json"].iter().any(|json| own.eq_ignore_ascii_case(json)));
        input.format = self.input_format.or((is_named_json || self.field.is_some()).then_some(Format::Jsonl));
        input.lines = Some(Lines::open(path)?);
        Ok(input)
    }
}

impl Input<'_> {
    /// The texts that have arrived, or none at the end. Blank lines are left out.
    pub(super) fn next_items(&mut self) -> Result<Vec<Item>> {
        let mut items = std::mem::take(&mut self.arguments);
        while let (Some(lines), true) = (&mut self.lines, items.is_empty()) {
            let arrived = lines.next_lines()?;
            if arrived.is_empty() {
                ensure!(self.texts > 0, "{}: it holds no text; give one with -p, or a file with -f", lines.name());
                break;
            }
            for line in arrived.into_iter().filter(|line| !line.text.trim().is_empty()) {
                let number = line.number;
                items.push(self.item(line).map_err(|error| self.locate(error, Some(number)))?);
            }
        }
        Ok(items)
    }

    /// Puts the file and the line before an error's message.
    pub(super) fn locate(&self, error: anyhow::Error, line: Option<usize>) -> anyhow::Error {
        match self.lines.as_ref().zip(line) {
            Some((lines, line)) => error.context(format!("{}, line {line}", lines.name())),
            None => error,
        }
    }

    fn item(&mut self, Line { number, text }: Line) -> Result<Item> {
        self.texts += 1;
        if *self.format.get_or_insert_with(|| Format::of_first_line(&text)) == Format::Lines {
            if number != self.texts && !std::mem::replace(&mut self.has_warned, true) {
                log::warn!("blank lines are skipped, and get no result");
            }
            return Ok(Item { line: Some(number), text: self.args.escapes.in_file(text.trim().into())?, record: None });
        }
        ensure!(
            !text.trim_start().starts_with('['),
            "it starts a JSON list; put each item on a line, as `jq -c '.[]'` does, or add --input-format lines"
        );
        let json = serde_json::from_str(&text).map_err(|error| {
            anyhow!(
                "its JSON is invalid at column {}; put one whole value on each line, or add --input-format lines",
                error.column()
            )
        })?;
        let (text, record) = match json {
            Json::String(text) => (text, None),
            Json::Object(record) => (self.text_of(&record)?.to_owned(), Some(record)),
            _ => bail!("it should hold a JSON string or object; correct it, or add --input-format lines"),
        };
        Ok(Item { line: Some(number), text, record })
    }

    fn text_of<'r>(&self, record: &'r Map<String, Json>) -> Result<&'r str> {
        let fields = self.args.field.as_deref().map_or(TEXT_FIELDS.to_vec(), |field| vec![field]);
        let text = fields.iter().find_map(|&field| record.get(field)).and_then(Json::as_str);
        text.with_context(|| format!("it has no string in the field {:?}; name the right one with --field", fields[0]))
    }
}
