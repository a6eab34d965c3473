//! Printing vectors as they come.

use anyhow::Result;
use serde_json::{Map, Value as Json};

use super::input::Item;
use crate::console;

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
pub(super) enum Format {
    Lines,
    Records,
    Array,
    Json,
    Raw,
}

pub(super) struct Output {
    format: Format,
    count: usize,
    unprinted: String,
}

impl Output {
    pub(super) fn new(format: Format) -> Self {
        Self { format, count: 0, unprinted: String::new() }
    }

    pub(super) fn push(&mut self, item: &Item, values: &[f32]) -> Result<()> {
        // As a JSON value, each number would get the digits of an f64.
        let list = serde_json::to_string(values)?;
        let lead = |opening| if self.count == 0 { opening } else { "," };
        self.unprinted += &match self.format {
            Format::Lines => format!("{list}\n"),
            Format::Records => format!("{}\n", record_with(item, &[("embedding", &list)])),
            Format::Array => format!("{}{list}", lead("[")),
            Format::Json => {
                let lead = lead(r#"{"object":"list","data":["#);
                format!(r#"{lead}{{"object":"embedding","index":{},"embedding":{list}}}"#, self.count)
            }
            Format::Raw => format!("{}\n", list[1..list.len() - 1].replace(',', " ")),
        };
        self.count += 1;
        Ok(())
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        console::print(&std::mem::take(&mut self.unprinted))
    }

    pub(super) fn finish(self) -> Result<()> {
        match self.format {
            Format::Array => console::print_line("]"),
            Format::Json => console::print_line("]}"),
            _ => Ok(()),
        }
    }
}

/// An item as a JSON object, with these fields after its own. Their values are JSON already.
pub(super) fn record_with(item: &Item, added: &[(&str, &str)]) -> String {
    let plain = || Map::from_iter([("text".to_owned(), item.text.as_str().into())]);
    let own = item.record.clone().unwrap_or_else(plain).into_iter();
    let own = own.filter(|(name, _)| added.iter().all(|(new, _)| new != name));
    let own = own.map(|(name, value)| format!("{}:{value}", Json::from(name)));
    let fields: Vec<String> = own.chain(added.iter().map(|(name, value)| format!("\"{name}\":{value}"))).collect();
    format!("{{{}}}", fields.join(","))
}
