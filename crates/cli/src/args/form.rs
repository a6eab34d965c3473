//! The flags that hold an answer to a form.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use brisq::Grammar;

use crate::text;

#[derive(clap::Args)]
#[command(next_help_heading = "Form of the answer (one at most)")]
#[group(multiple = false)]
pub(crate) struct FormArgs {
    /// A JSON schema; {} allows any JSON
    #[arg(short, long, value_name = "SCHEMA", value_parser = |text: &str| typed(text, Grammar::json_schema, "-jf"))]
    json_schema: Option<Grammar>,
    /// A file with a JSON schema
    #[arg(long, alias = "jf", value_name = "FILE")]
    json_schema_file: Option<PathBuf>,
    /// A grammar in llama.cpp's GBNF
    #[arg(long, value_name = "GBNF", value_parser = |text: &str| typed(text, Grammar::gbnf, "--grammar-file"))]
    grammar: Option<Grammar>,
    /// A file with such a grammar
    #[arg(long, value_name = "FILE")]
    grammar_file: Option<PathBuf>,
    /// A regular expression that the whole answer matches
    #[arg(long, value_name = "PATTERN", value_parser = |text: &str| Grammar::regex(text))]
    regex: Option<Grammar>,
}

/// A file's name is easily given in place of its text, and its syntax error wouldn't tell.
fn typed(text: &str, parse: fn(&str) -> brisq::Result<Grammar>, file_flag: &str) -> Result<Grammar, String> {
    let is_file = || Path::new(text).is_file();
    parse(text).map_err(
        |error| if is_file() { format!("that is a file; give it with {file_flag}") } else { error.to_string() },
    )
}

impl FormArgs {
    pub(crate) fn grammar(&self) -> Result<Option<Grammar>> {
        let read = |file: &PathBuf, parse: fn(&str) -> brisq::Result<Grammar>| {
            parse(&text::read(file, text::PROMPT_LIMIT)?).map(Some).with_context(|| file.display().to_string())
        };
        match (&self.json_schema_file, &self.grammar_file) {
            (Some(file), _) => read(file, Grammar::json_schema),
            (_, Some(file)) => read(file, Grammar::gbnf),
            _ => Ok([&self.json_schema, &self.grammar, &self.regex].into_iter().find_map(Option::clone)),
        }
    }
}
