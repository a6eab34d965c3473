//! The parts of Python that templates rely on and minijinja-contrib lacks.

use minijinja::value::{Kwargs, Tuple, ValueKind, from_args};
use minijinja::{Error, ErrorKind, State, Value};
use minijinja_contrib::pycompat;

pub(super) fn call_method(state: &mut State, value: &Value, method: &str, args: &[Value]) -> Result<Value, Error> {
    let not_found = || Error::new(ErrorKind::InvalidOperation, "index() did not find its argument");
    match (value.as_str(), method) {
        (Some(text), "split" | "rsplit") => split(state, text, args, method == "rsplit"),
        (Some(text), "removeprefix" | "removesuffix") => {
            let (affix,): (&str,) = from_args(args)?;
            let rest = if method == "removeprefix" { text.strip_prefix(affix) } else { text.strip_suffix(affix) };
            Ok(rest.unwrap_or(text).into())
        }
        (Some(text), "partition" | "rpartition") => {
            let (separator,): (&str,) = from_args(args)?;
            let from_right = method == "rpartition";
            let halves = if from_right { text.rsplit_once(separator) } else { text.split_once(separator) };
            let parts = match halves {
                Some((before, after)) => [before, separator, after],
                None if from_right => ["", "", text],
                None => [text, "", ""],
            };
            Ok(Tuple::from(parts.map(Value::from)).into())
        }
        (Some(text), "find") => Ok(find(state, text, args)?.map_or(Value::from(-1), Value::from)),
        (Some(text), "index") => find(state, text, args)?.map(Value::from).ok_or_else(not_found),
        (None, "index") if value.kind() == ValueKind::Seq => {
            let (wanted,): (&Value,) = from_args(args)?;
            state.consume_fuel(value.len().unwrap_or(0) as u64)?;
            value.try_iter()?.position(|item| item == *wanted).map(Value::from).ok_or_else(not_found)
        }
        // Nothing can be changed in place, so a value is as good as its copy.
        (None, "copy") => Ok(value.clone()),
        _ => pycompat::unknown_method_callback(state, value, method, args),
    }
}

fn find(state: &State, text: &str, args: &[Value]) -> Result<Option<usize>, Error> {
    let (wanted, start): (&str, Option<usize>) = from_args(args)?;
    state.consume_fuel(text.len() as u64 / 64)?;
    let start = text.char_indices().nth(start.unwrap_or(0)).map_or(text.len(), |(offset, _)| offset);
    Ok(text[start..].find(wanted).map(|offset| text[..start + offset].chars().count()))
}

fn split(state: &State, text: &str, args: &[Value], from_right: bool) -> Result<Value, Error> {
    let (separator, max_splits, kwargs): (Option<&str>, Option<i64>, Kwargs) = from_args(args)?;
    let separator = separator.or(kwargs.get("sep")?);
    let max_splits = max_splits
        .or(kwargs.get("maxsplit")?)
        .and_then(|max_splits| usize::try_from(max_splits).ok())
        .unwrap_or(usize::MAX);
    kwargs.assert_all_used()?;
    if separator == Some("") {
        return Err(Error::new(ErrorKind::InvalidOperation, "split() was given an empty separator"));
    }
    state.consume_fuel(text.len() as u64 / 64)?;
    let mut parts = Vec::new();
    let mut rest = text;
    loop {
        let cut = match (separator, from_right) {
            (Some(separator), false) => rest.split_once(separator),
            (Some(separator), true) => rest.rsplit_once(separator).map(|(rest, part)| (part, rest)),
            (None, false) => {
                rest = rest.trim_start();
                rest.split_once(char::is_whitespace)
            }
            (None, true) => {
                rest = rest.trim_end();
                rest.rsplit_once(char::is_whitespace).map(|(rest, part)| (part, rest))
            }
        };
        let Some((part, remainder)) = cut.filter(|_| parts.len() < max_splits) else { break };
        state.consume_fuel(1)?;
        parts.push(Value::from(part));
        rest = remainder;
    }
    if separator.is_some() || !rest.is_empty() {
        parts.push(rest.into());
    }
    if from_right {
        parts.reverse();
    }
    Ok(parts.into())
}

/// Python's spelling of a float that it writes with an exponent, such as `1e-05`. `None` for other values.
pub(super) fn exponent_form(value: &Value) -> Option<String> {
    if !value.is_number() || value.is_integer() {
        return None;
    }
    let float = f64::try_from(value.clone()).ok()?;
    let text = format!("{float:e}");
    let (mantissa, exponent) = text.split_once('e')?;
    let exponent = exponent.parse::<i32>().ok().filter(|exponent| !(-4..16).contains(exponent))?;
    Some(format!("{mantissa}e{exponent:+03}"))
}

/// Jinja's `sequence` test, which passes whatever has a length and items.
pub(super) fn is_sequence(value: &Value) -> bool {
    is_iterable(value) && (value.is_undefined() || value.len().is_some())
}

pub(super) fn is_iterable(value: &Value) -> bool {
    !value.is_none() && minijinja::tests::is_iterable(value)
}
