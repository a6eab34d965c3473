//! Printing vectors as they come.

use anyhow::Result;

use super::input::Item;
use super::record::AddedField;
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
    embedding_field: AddedField,
}

impl Output {
    pub(super) fn new(format: Format) -> Self {
        Self { format, count: 0, unprinted: String::new(), embedding_field: AddedField::new("embedding") }
    }

    pub(super) fn push(&mut self, item: &Item, values: &[f32]) -> Result<()> {
        // As a JSON value, each number would get the digits of an f64.
        let list = serde_json::to_string(values)?;
        let is_first = self.count == 0;
        let lead = |opening| if is_first { opening } else { "," };
        self.unprinted += &match self.format {
            Format::Lines => format!("{list}\n"),
            Format::Records => {
                let record = item.to_record();
                self.embedding_field.make_way_for(&record);
                format!("{}\n", record.with(&[(&self.embedding_field, &list)]))
            }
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
