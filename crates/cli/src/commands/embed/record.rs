//! Users' JSON objects, which are printed as they were written, with fields added at the end.

use std::collections::{HashMap, HashSet};

use serde_json::Value as Json;
use serde_json::value::RawValue;

/// Goes before an added field's name while the records have that name themselves.
const PREFIX: &str = "brisq_";

/// An object's fields, with their values unparsed, so that no number is too long or too large.
pub(super) type Fields<'a> = HashMap<String, &'a RawValue>;

/// A JSON object with at least one field.
#[derive(Clone)]
pub(super) struct Record {
    /// Its text without the closing brace.
    unclosed: String,
    names: Vec<String>,
}

impl Record {
    /// `fields` are what `object` parses to.
    pub(super) fn as_written(object: &str, fields: Fields<'_>) -> Self {
        let unclosed = object.trim().strip_suffix('}').expect("it was parsed as an object");
        Self { unclosed: unclosed.into(), names: fields.into_keys().collect() }
    }

    pub(super) fn of_text(text: &str) -> Self {
        Self { unclosed: format!(r#"{{"text":{}"#, Json::from(text)), names: Vec::new() }
    }

    /// The object with these fields after its own. Their values are JSON already.
    pub(super) fn with(&self, added: &[(&AddedField, &str)]) -> String {
        let mut object = self.unclosed.clone();
        for (field, value) in added {
            object += &format!(r#","{}":{value}"#, field.name);
        }
        object + "}"
    }
}

/// The name of a field that is added to records, which gives way to theirs.
pub(super) struct AddedField {
    usual: &'static str,
    name: String,
    /// The records' own names that this one has had, or may come to have.
    taken: HashSet<String>,
}

impl AddedField {
    pub(super) fn new(usual: &'static str) -> Self {
        Self { usual, name: usual.into(), taken: HashSet::new() }
    }

    /// Changes the name if need be, so that neither this record has it nor any before.
    pub(super) fn make_way_for(&mut self, record: &Record) {
        let rivals = record.names.iter().filter(|name| name.trim_start_matches(PREFIX) == self.usual);
        self.taken.extend(rivals.cloned());
        if !self.taken.contains(&self.name) {
            return;
        }
        let earlier = self.name.clone();
        while self.taken.contains(&self.name) {
            self.name.insert_str(0, PREFIX);
        }
        log::warn!("a record has its own field {earlier:?}, which is kept; the new one is {:?}", self.name);
    }
}
