//! A model's settings: GGUF's keys and typed values.

mod convert;
mod strings;
mod value;

use indexmap::IndexMap;

pub use convert::FromValue;
pub use strings::Strings;
pub use value::{Array, Value};

use crate::error::{Error, Result};

/// Keys and values, in the order of their file or of their insertion.
///
/// ```
/// let mut metadata = brisq_formats::Metadata::new();
/// metadata.set("llama.block_count", 32_u32);
/// assert_eq!(metadata.require::<usize>("llama.block_count")?, 32);
/// assert_eq!(metadata.get::<f32>("llama.rope.freq_base")?, None);
/// # Ok::<(), brisq_formats::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata(IndexMap<String, Value>);

impl Metadata {
    /// No settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// The value as it is stored.
    pub fn value(&self, key: &str) -> Option<&Value> {
        self.0.get(key)
    }

    /// Whether `key` is set.
    pub fn contains(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// The value as a `T`, or `None` if the key is absent. A value that does not fit `T` is an error.
    pub fn get<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<Option<T>> {
        let convert = |value| {
            T::from_value(value).ok_or_else(|| {
                let expected = T::expected();
                Error::new(format!("the key {key} should be {expected}, but is {value}; convert the model again"))
            })
        };
        self.value(key).map(convert).transpose()
    }

    /// The value as a `T`. An absent key is an error too.
    pub fn require<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<T> {
        self.get(key)?
            .ok_or_else(|| Error::new(format!("the key {key} is missing; download or convert the model again")))
    }

    /// Adds a key at the end, or replaces its value in place.
    pub fn set(&mut self, key: impl Into<String>, value: impl Into<Value>) {
        self.0.insert(key.into(), value.into());
    }

    /// Takes a key out. The others keep their order.
    pub fn remove(&mut self, key: &str) -> Option<Value> {
        self.0.shift_remove(key)
    }

    /// Every key with its value, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }
}
