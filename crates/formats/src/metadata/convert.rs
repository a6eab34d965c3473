//! Reading a value as a Rust type, whatever width its writer chose.

use super::{Array, Strings, Value};

/// A type that [`Metadata::get`](crate::Metadata::get) can return: any integer that the value fits, `f32` and `f64`
/// (from integers too), `bool` (from 0 and 1 too), `&str`, `String`, `&Strings`, or a `Vec` of numbers, flags or
/// `String`s.
pub trait FromValue<'a>: Sized {
    /// What the value should be, for a message: "text".
    fn expected() -> String;

    /// The value as this type, if it fits.
    fn from_value(value: &'a Value) -> Option<Self>;
}

#[inline]
fn integer(value: &Value) -> Option<i128> {
    Some(match *value {
        Value::U8(n) => n.into(),
        Value::I8(n) => n.into(),
        Value::U16(n) => n.into(),
        Value::I16(n) => n.into(),
        Value::U32(n) => n.into(),
        Value::I32(n) => n.into(),
        Value::U64(n) => n.into(),
        Value::I64(n) => n.into(),
        _ => return None,
    })
}

#[inline]
fn float(value: &Value) -> Option<f64> {
    match *value {
        Value::F32(x) => Some(x.into()),
        Value::F64(x) => Some(x),
        _ => integer(value).map(|n| n as f64),
    }
}

macro_rules! from_value {
    ($($type:ty: $expected:expr, $value:ident => $convert:expr;)*) => {
        $(impl<'a> FromValue<'a> for $type {
            fn expected() -> String {
                $expected.into()
            }

            #[inline]
            fn from_value($value: &'a Value) -> Option<Self> {
                $convert
            }
        })*
    };
}

macro_rules! integers_from_value {
    ($($type:ty),*) => {
        from_value! {
            $($type: format!("a whole number from {} to {}", Self::MIN, Self::MAX),
                value => integer(value)?.try_into().ok();)*
        }
    };
}

integers_from_value!(u8, i8, u16, i16, u32, i32, u64, i64, usize);

from_value! {
    f64: "a number", value => float(value);
    f32: "a number in the range of f32", value => {
        float(value).filter(|x| !x.is_finite() || x.abs() <= f32::MAX.into()).map(|x| x as f32)
    };
    bool: "true or false", value => match value {
        Value::Bool(flag) => Some(*flag),
        _ => integer(value).filter(|n| matches!(n, 0 | 1)).map(|n| n == 1),
    };
    &'a str: "text", value => match value {
        Value::String(text) => Some(text),
        _ => None,
    };
    String: "text", value => <&str>::from_value(value).map(str::to_owned);
    &'a Strings: "a list of strings", value => match value {
        Value::Array(Array::String(strings)) => Some(strings),
        _ => None,
    };
}

impl<T: for<'item> FromValue<'item>> FromValue<'_> for Vec<T> {
    fn expected() -> String {
        format!("a list in which each item is {}", T::expected())
    }

    fn from_value(value: &Value) -> Option<Self> {
        let Value::Array(array) = value else { return None };
        let mut items = Vec::with_capacity(array.len());
        for index in 0..array.len() {
            items.push(T::from_value(&array.get(index)?)?);
        }
        Some(items)
    }
}
