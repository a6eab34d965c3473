//! Settings as bytes: a type id, then the value.

use super::cursor::{Cursor, Overrun, Scalar};
use crate::error::{Error, Result, printable};
use crate::metadata::{Array, Strings, Value};

const STRING: u32 = 8;
const ARRAY: u32 = 9;

enum Fault {
    Overrun,
    UnknownType(u32),
    NestedArray,
}

impl From<Overrun> for Fault {
    fn from(Overrun: Overrun) -> Self {
        Self::Overrun
    }
}

/// Reads the value of `key`.
pub(super) fn read(cursor: &mut Cursor<'_>, key: &str) -> Result<Value> {
    read_value(cursor, key).map_err(|fault| {
        let key = printable(key);
        match fault {
            Fault::Overrun => cursor.overrun(format_args!("the value of {key}")),
            Fault::UnknownType(id) => Error::damaged(format_args!("the key {key} has the unknown value type {id}")),
            Fault::NestedArray => Error::new(format!(
                "the key {key} holds nested arrays, which are not supported; convert the model again without it"
            )),
        }
    })
}

macro_rules! scalar_types {
    ($($id:literal => $variant:ident),*) => {
        fn read_value(cursor: &mut Cursor<'_>, key: &str) -> Result<Value, Fault> {
            Ok(match cursor.scalar()? {
                $($id => Value::$variant(cursor.scalar()?),)*
                STRING => Value::String(text(cursor.string()?, key)),
                ARRAY => Value::Array(match (cursor.scalar()?, cursor.size()?) {
                    $(($id, count) => Array::$variant(cursor.scalars(count)?),)*
                    (STRING, count) => Array::String(read_strings(cursor, count)?),
                    (ARRAY, _) => return Err(Fault::NestedArray),
                    (id, _) => return Err(Fault::UnknownType(id)),
                }),
                id => return Err(Fault::UnknownType(id)),
            })
        }

        pub(super) fn write(value: &Value, out: &mut Vec<u8>) {
            match value {
                $(Value::$variant(scalar) => {
                    u32::write($id, out);
                    scalar.write(out);
                }
                Value::Array(Array::$variant(items)) => {
                    write_array_head($id, items.len(), out);
                    for item in items.iter() { item.write(out); }
                })*
                Value::String(text) => {
                    STRING.write(out);
                    write_string(text.as_bytes(), out);
                }
                Value::Array(Array::String(items)) => {
                    write_array_head(STRING, items.len(), out);
                    for item in items.iter() { write_string(item, out); }
                }
            }
        }
    };
}

scalar_types! {
    0 => U8, 1 => I8, 2 => U16, 3 => I16, 4 => U32, 5 => I32, 6 => F32, 7 => Bool, 10 => U64, 11 => I64, 12 => F64
}

/// A stray byte in a model's description is no reason to refuse the model.
fn text(bytes: &[u8], key: &str) -> String {
    String::from_utf8(bytes.to_vec()).unwrap_or_else(|_| {
        log::warn!("the value of {} is not UTF-8: its invalid bytes are replaced", printable(key));
        String::from_utf8_lossy(bytes).into_owned()
    })
}

/// Walks the strings once before allocating, which proves `count` and gives the buffer's size.
fn read_strings(cursor: &mut Cursor<'_>, count: usize) -> Result<Strings, Overrun> {
    let mut scout = cursor.clone();
    let total_bytes = (0..count).try_fold(0, |total, _| Ok(total + scout.string()?.len()))?;
    let mut strings = Strings::with_capacity(count, total_bytes);
    for _ in 0..count {
        strings.push(cursor.string()?);
    }
    Ok(strings)
}

fn write_array_head(item_type: u32, count: usize, out: &mut Vec<u8>) {
    ARRAY.write(out);
    item_type.write(out);
    (count as u64).write(out);
}

pub(super) fn write_string(bytes: &[u8], out: &mut Vec<u8>) {
    (bytes.len() as u64).write(out);
    out.extend_from_slice(bytes);
}
