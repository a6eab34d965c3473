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
        if self.format == Format::Records {
            let record = item.to_record();
            self.embedding_field.make_way_for(&record);
            self.push_entry(&record.with(&[(&self.embedding_field, &list)]));
            return Ok(());
        }
        let is_raw = self.format == Format::Raw;
        for _ in 0..item.blanks_before {
            self.push_entry(if is_raw { "" } else { "null" });
            // A run of blank lines has no limit, so it is not held.
            self.flush()?;
        }
        self.push_entry(&if is_raw { list[1..list.len() - 1].replace(',', " ") } else { list });
        Ok(())
    }

    fn push_entry(&mut self, entry: &str) {
        let is_first = self.count == 0;
        let lead = |opening| if is_first { opening } else { "," };
        self.unprinted += &match self.format {
            Format::Lines | Format::Records | Format::Raw => format!("{entry}\n"),
            Format::Array => format!("{}{entry}", lead("[")),
            Format::Json => {
                let lead = lead(r#"{"object":"list","data":["#);
                format!(r#"{lead}{{"object":"embedding","index":{},"embedding":{entry}}}"#, self.count)
            }
        };
        self.count += 1;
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
