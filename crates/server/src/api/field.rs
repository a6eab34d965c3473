//! Reading a request's JSON, with errors that name the field. `null` is the same as leaving a field out.

use std::fmt::Display;

use brisq::Encoded;
use serde_json::{Map, Value as Json};

use crate::app::Loaded;
use crate::failure::{Failure, Result};

#[derive(Clone)]
pub(super) struct Field<'j> {
    pub(super) json: &'j Json,
    path: String,
}

impl<'j> Field<'j> {
    pub(super) fn root(json: &'j Json) -> Self {
        Self { json, path: String::new() }
    }

    pub(super) fn get(&self, key: &str) -> Self {
        let path = if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) };
        Self { json: &self.json[key], path }
    }

    /// The first of these synonyms that is given.
    pub(super) fn any(&self, keys: &[&str]) -> Self {
        self.get(keys.iter().find(|&&key| !self.json[key].is_null()).unwrap_or(&keys[0]))
    }

    pub(super) fn given(self) -> Option<Self> {
        (!self.json.is_null()).then_some(self)
    }

    pub(super) fn invalid(&self, problem: impl Display) -> Failure {
        Failure::invalid(format_args!("`{}` {problem}", self.path)).about(&self.path)
    }

    pub(super) fn too_long(&self, text: &Encoded, model: &Loaded) -> Failure {
        Failure::too_long(text, model).about(&self.path)
    }

    /// The field itself, unless it is left out.
    pub(super) fn required(self) -> Result<Self> {
        self.clone().given().ok_or_else(|| self.invalid("is required"))
    }

    /// For a name that is none of those that are `known`.
    pub(super) fn unknown(&self, known: &str) -> Failure {
        self.invalid(format_args!("must be {known}, and {} is not supported", self.json))
    }

    /// Turns the value of a reader here into one that has to be there.
    pub(super) fn needed<T>(&self, read: impl FnOnce(&Self) -> Result<Option<T>>) -> Result<T> {
        read(self)?.ok_or_else(|| self.invalid("is required"))
    }

    /// Refuses a feature that the server lacks, unless the field is empty or has the value that turns it `off`.
    pub(super) fn refuse_unless(&self, off: impl Into<Json>) -> Result<()> {
        let off = off.into();
        let is_off = match self.json {
            Json::Null | Json::Bool(false) => true,
            Json::Number(number) => number.as_f64() == off.as_f64(),
            Json::String(text) if text.is_empty() => true,
            Json::Array(items) if items.is_empty() => true,
            other => *other == off,
        };
        if is_off { Ok(()) } else { Err(self.invalid("is not supported; leave it out")) }
    }

    pub(super) fn str(&self) -> Result<Option<&'j str>> {
        self.read("a string", Json::as_str)
    }

    pub(super) fn text(&self) -> Result<&'j str> {
        self.needed(Self::str)
    }

    pub(super) fn bool(&self) -> Result<Option<bool>> {
        self.read("true or false", Json::as_bool)
    }

    pub(super) fn is_true(&self) -> Result<bool> {
        Ok(self.bool()? == Some(true))
    }

    pub(super) fn number(&self) -> Result<Option<f32>> {
        self.read("a number", |json| json.as_f64().map(|number| number as f32))
    }

    /// Some clients write `40.0`.
    pub(super) fn integer(&self) -> Result<Option<i128>> {
        let whole = |json: &Json| json.as_f64().filter(|number| number.fract() == 0.0).map(|number| number as i128);
        self.read("a whole number", |json| json.as_number()?.as_i128().or_else(|| whole(json)))
    }

    pub(super) fn count(&self, least: usize, most: usize) -> Result<Option<usize>> {
        let check = |number| usize::try_from(number).ok().filter(|count| (least..=most).contains(count));
        let outside = || self.invalid(format_args!("must be from {least} to {most}"));
        self.integer()?.map(|number| check(number).ok_or_else(outside)).transpose()
    }

    /// A count, with `usize::MAX` for a negative number.
    pub(super) fn limit(&self) -> Result<Option<usize>> {
        Ok(self.integer()?.map(|number| usize::try_from(number).unwrap_or(usize::MAX)))
    }

    pub(super) fn token(&self, vocab_size: usize) -> Result<u32> {
        self.needed(|id| id.count(0, vocab_size.saturating_sub(1))).map(|id| id as u32)
    }

    pub(super) fn object(&self) -> Result<Option<&'j Map<String, Json>>> {
        self.read("an object", Json::as_object)
    }

    /// The items of a list, which has none if it is left out.
    pub(super) fn items(&self) -> Result<impl ExactSizeIterator<Item = Self> + use<'j>> {
        let (items, path) = (self.read("a list", Json::as_array)?.map_or(&[][..], Vec::as_slice), self.path.clone());
        Ok(items.iter().enumerate().map(move |(index, json)| Self { json, path: format!("{path}[{index}]") }))
    }

    /// The items of a list, or else the one value.
    pub(super) fn one_or_more(&self) -> Vec<Self> {
        self.items().map_or_else(|_| vec![self.clone()], Vec::from_iter)
    }

    fn read<T>(&self, expected: &str, convert: impl FnOnce(&'j Json) -> Option<T>) -> Result<Option<T>> {
        if self.json.is_null() {
            return Ok(None);
        }
        convert(self.json).map(Some).ok_or_else(|| self.invalid(format_args!("must be {expected}")))
    }
}
