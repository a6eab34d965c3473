//! Reading a request's JSON, with errors that name the field. `null` is the same as leaving a field out.

use std::fmt::Display;

use brisq::Encoded;
use serde_json::{Map, Value as Json};

use crate::api_error::{ApiError, Result};
use crate::app::ModelInfo;

/// A value in a request's JSON, with its path for errors, such as `messages[2].role`.
///
/// Readers such as [`Field::str`] give `None` for a field that is left out, and an error for one of the wrong type.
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
    pub(super) fn first_of(&self, keys: &[&str]) -> Self {
        self.get(keys.iter().find(|&&key| !self.json[key].is_null()).unwrap_or(&keys[0]))
    }

    /// The field, or `None` if it is left out.
    pub(super) fn given(self) -> Option<Self> {
        (!self.json.is_null()).then_some(self)
    }

    /// An error whose message is the field's path followed by `problem`.
    pub(super) fn invalid(&self, problem: impl Display) -> ApiError {
        ApiError::invalid(format_args!("`{}` {problem}", self.path)).with_param(&self.path)
    }

    pub(super) fn too_long(&self, text: &Encoded, model: &ModelInfo) -> ApiError {
        ApiError::too_long(text, model).with_param(&self.path)
    }

    /// The field, or an error if it is left out.
    pub(super) fn required(self) -> Result<Self> {
        if self.json.is_null() { Err(self.invalid("is required")) } else { Ok(self) }
    }

    /// The error for a value that is none of the `known` ones.
    pub(super) fn unknown(&self, known: &str) -> ApiError {
        self.invalid(format_args!("must be {known}, and {} is not supported", self.json))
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

    /// A string that must be given.
    pub(super) fn text(&self) -> Result<&'j str> {
        self.str()?.ok_or_else(|| self.invalid("is required"))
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

    /// A whole number, which some clients write as `40.0`.
    pub(super) fn integer(&self) -> Result<Option<i128>> {
        let whole = |json: &Json| json.as_f64().filter(|number| number.fract() == 0.0).map(|number| number as i128);
        self.read("a whole number", |json| json.as_number()?.as_i128().or_else(|| whole(json)))
    }

    /// A whole number from `min` to `max`.
    pub(super) fn count(&self, min: usize, max: usize) -> Result<Option<usize>> {
        let Some(number) = self.integer()? else { return Ok(None) };
        match usize::try_from(number) {
            Ok(count) if (min..=max).contains(&count) => Ok(Some(count)),
            _ => Err(self.invalid(format_args!("must be from {min} to {max}"))),
        }
    }

    /// A count, with `usize::MAX` for a negative number.
    pub(super) fn limit(&self) -> Result<Option<usize>> {
        Ok(self.integer()?.map(|number| usize::try_from(number).unwrap_or(usize::MAX)))
    }

    /// A token's id, which must be given.
    pub(super) fn token(&self, vocab_size: usize) -> Result<u32> {
        let id = self.count(0, vocab_size.saturating_sub(1))?.ok_or_else(|| self.invalid("is required"))?;
        Ok(id as u32)
    }

    pub(super) fn object(&self) -> Result<Option<&'j Map<String, Json>>> {
        self.read("an object", Json::as_object)
    }

    /// The items of a list, which has none if it is left out.
    pub(super) fn items(&self) -> Result<impl ExactSizeIterator<Item = Self> + use<'j>> {
        let items = self.read("a list", Json::as_array)?.map_or(&[][..], Vec::as_slice);
        let path = self.path.clone();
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
