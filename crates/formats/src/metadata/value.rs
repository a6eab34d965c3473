//! GGUF's value types.

use std::fmt;

use super::Strings;

macro_rules! values {
    ($($variant:ident($scalar:ty)),*) => {
        /// One setting, with the width that it has in a file. `Display` gives a one-line summary.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum Value {
            $(#[doc = concat!("One `", stringify!($scalar), "`.")] $variant($scalar),)*
            /// Text.
            String(String),
            /// A list.
            Array(Array),
        }

        /// A list of values of one type.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum Array {
            $(#[doc = concat!("Of `", stringify!($scalar), "`.")] $variant(Vec<$scalar>),)*
            /// Of strings.
            String(Strings),
        }

        impl Array {
            /// How many items there are.
            pub fn len(&self) -> usize {
                match self {
                    $(Self::$variant(items) => items.len(),)*
                    Self::String(items) => items.len(),
                }
            }

            /// The item at `index`. Bytes of a string that are not UTF-8 are replaced.
            pub fn get(&self, index: usize) -> Option<Value> {
                match self {
                    $(Self::$variant(items) => items.get(index).copied().map(Value::$variant),)*
                    Self::String(items) => items.get(index).map(|item| String::from_utf8_lossy(item).as_ref().into()),
                }
            }
        }

        impl fmt::Display for Value {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$variant(scalar) => write!(f, "{scalar:?}"),)*
                    Self::String(text) => summarize_text(text, f),
                    Self::Array(array) => summarize_array(array, f),
                }
            }
        }

        $(impl From<$scalar> for Value {
            fn from(scalar: $scalar) -> Self {
                Self::$variant(scalar)
            }
        }

        impl From<Vec<$scalar>> for Value {
            fn from(items: Vec<$scalar>) -> Self {
                Self::Array(Array::$variant(items))
            }
        })*
    };
}

values!(U8(u8), I8(i8), U16(u16), I16(i16), U32(u32), I32(i32), U64(u64), I64(i64), F32(f32), F64(f64), Bool(bool));

impl Array {
    /// Whether there are no items.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

fn summarize_text(text: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    const SHOWN_CHARS: usize = 60;
    match text.char_indices().nth(SHOWN_CHARS) {
        Some((cut, _)) => write!(f, "{:?}... ({} bytes)", &text[..cut], text.len()),
        None => write!(f, "{text:?}"),
    }
}

fn summarize_array(array: &Array, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    const SHOWN_ITEMS: usize = 6;
    let shown: Vec<_> = (0..SHOWN_ITEMS).map_while(|index| array.get(index)).map(|item| item.to_string()).collect();
    match array.len() {
        ..=SHOWN_ITEMS => write!(f, "[{}]", shown.join(", ")),
        len => write!(f, "[{}, ...] ({len} items)", shown.join(", ")),
    }
}

/// A count becomes a `U32`, the width that other readers expect, unless it needs a `U64`.
impl From<usize> for Value {
    fn from(count: usize) -> Self {
        u32::try_from(count).map_or(Self::U64(count as u64), Self::U32)
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::String(text)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.to_owned())
    }
}

impl From<Strings> for Value {
    fn from(strings: Strings) -> Self {
        Self::Array(Array::String(strings))
    }
}

impl From<Array> for Value {
    fn from(array: Array) -> Self {
        Self::Array(array)
    }
}
