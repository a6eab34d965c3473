//! The notations in which models write calls.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value as Json};

use super::literal::Literals;
use crate::ToolCall;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Syntax {
    /// `{"name": "f", "arguments": {…}}` or `<function=f><parameter=a>…</parameter></function>`.
    JsonOrXml,
    /// The same JSON, or `f(a=1)`.
    JsonOrPython,
    /// The same JSON with no marker before it, which is a call only if it names a tool.
    BareJson,
    /// `f>{…}`, the rest of Llama's `<function=f>{…}`.
    NamedJson,
    /// A JSON list of calls, or `f[CALL_ID]id[ARGS]{…}` with optional markers.
    Mistral,
    /// `call:f{a:1}`, with a token in place of quotation marks.
    Gemma { quote: &'static str },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Failure {
    /// The text ends inside an argument, so what looked like the block's end may belong to that argument.
    InsideValue,
    Malformed,
}

/// Calls, and the text that follows them.
type Parsed<'t> = Result<(Vec<ToolCall>, &'t str), Failure>;

impl Syntax {
    pub(super) fn markers(self) -> Vec<&'static str> {
        match self {
            Self::Mistral => vec!["[CALL_ID]", "[ARGS]"],
            Self::Gemma { quote } => vec![quote],
            _ => Vec::new(),
        }
    }

    pub(super) fn parse<'t>(self, body: &'t str, tools: &[Json]) -> Parsed<'t> {
        let body = body.trim_start();
        let is_json = body.trim_start_matches(['[', ' ', '\n']).starts_with('{');
        match self {
            Self::JsonOrXml | Self::JsonOrPython | Self::Mistral if is_json => json_calls(body),
            Self::JsonOrXml => xml_calls(body, tools),
            Self::JsonOrPython => Literals::new(body, None).python_calls().map(|calls| (calls, "")),
            Self::BareJson => {
                let (calls, rest) = json_calls(body)?;
                let all_known = calls.iter().all(|call| find_tool(tools, &call.name).is_some());
                all_known.then_some((calls, rest)).ok_or(Failure::Malformed)
            }
            Self::NamedJson => {
                let (name, arguments) = body.split_once('>').ok_or(Failure::Malformed)?;
                call_with_json("", name, arguments)
            }
            Self::Mistral => {
                let (head, arguments) = body.split_at(body.find('{').ok_or(Failure::Malformed)?);
                let head = head.trim_end().trim_end_matches("[ARGS]");
                let (name, id) = head.split_once("[CALL_ID]").unwrap_or((head, ""));
                call_with_json(id.trim(), name, arguments)
            }
            Self::Gemma { quote } => Literals::new(body, Some(quote)).gemma_call().map(|call| (vec![call], "")),
        }
    }
}

pub(super) fn new_call(id: &str, name: &str, arguments: String) -> Result<ToolCall, Failure> {
    let name = name.trim();
    let is_name = !name.is_empty() && !name.contains(|c: char| c.is_control() || "<>[]{}\"".contains(c));
    is_name.then(|| ToolCall::new(id, name, arguments)).ok_or(Failure::Malformed)
}

/// `text` as the model wrote it, if it is a JSON object or a string that holds one.
pub(super) fn object_arguments(text: &str) -> Option<String> {
    let text = serde_json::from_str::<String>(text).unwrap_or_else(|_| text.to_owned());
    let json = serde_json::from_str::<&RawValue>(&text).ok()?.get();
    json.starts_with('{').then(|| json.to_owned())
}

/// The JSON value that starts `text`, and what follows it.
fn leading_json<'t, T: Deserialize<'t>>(text: &'t str) -> Result<(T, &'t str), Failure> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    match values.next() {
        Some(Ok(value)) => Ok((value, &text[values.byte_offset()..])),
        Some(Err(error)) if error.is_eof() && ends_in_string(text) => Err(Failure::InsideValue),
        _ => Err(Failure::Malformed),
    }
}

fn ends_in_string(json: &str) -> bool {
    json.replace("\\\\", "").replace("\\\"", "").matches('"').count() % 2 == 1
}

fn call_with_json<'t>(id: &str, name: &str, text: &'t str) -> Parsed<'t> {
    let (arguments, rest) = leading_json::<&RawValue>(text)?;
    Ok((vec![new_call(id, name, object_arguments(arguments.get()).ok_or(Failure::Malformed)?)?], rest))
}

#[derive(Deserialize)]
struct JsonCall<'t> {
    name: String,
    #[serde(borrow, alias = "parameters")]
    arguments: Option<&'t RawValue>,
    id: Option<String>,
}

/// A list of calls, or calls one after another.
fn json_calls(body: &str) -> Parsed<'_> {
    let (written, rest) = if body.starts_with('[') {
        leading_json::<Vec<JsonCall>>(body)?
    } else {
        let (first, mut rest) = leading_json(body)?;
        let mut written = vec![first];
        while let Some(next) = Some(rest.trim_start_matches([';', ',', ' ', '\n'])).filter(|next| next.starts_with('{'))
            && let Ok((call, after)) = leading_json(next)
        {
            written.push(call);
            rest = after;
        }
        (written, rest)
    };
    let calls = written.into_iter().map(|call| {
        let arguments = object_arguments(call.arguments.map_or("{}", RawValue::get)).ok_or(Failure::Malformed)?;
        new_call(&call.id.unwrap_or_default(), &call.name, arguments)
    });
    Ok((calls.collect::<Result<_, _>>()?, rest))
}

fn xml_calls<'t>(mut body: &'t str, tools: &[Json]) -> Parsed<'t> {
    let mut calls = Vec::new();
    while let Some((name, mut rest)) = xml_tag(body, "<function=") {
        let mut arguments = Map::new();
        while let Some((key, after)) = xml_tag(rest, "<parameter=") {
            let (value, after) = xml_value(after)?;
            let schema = find_tool(tools, name).map_or(&Json::Null, |tool| &tool["parameters"]["properties"][key]);
            arguments.insert(key.to_owned(), typed(value, schema));
            rest = after;
        }
        body = rest.trim_start().strip_prefix("</function>").ok_or(Failure::Malformed)?;
        calls.push(new_call("", name, Json::Object(arguments).to_string())?);
    }
    if calls.is_empty() { Err(Failure::Malformed) } else { Ok((calls, body)) }
}

fn xml_tag<'t>(text: &'t str, opening: &str) -> Option<(&'t str, &'t str)> {
    let (name, rest) = text.trim_start().strip_prefix(opening)?.split_once('>')?;
    Some((name.trim(), rest))
}

/// Nothing is escaped in a value, so it ends at the first closing tag that the call's own markup follows.
fn xml_value(text: &str) -> Result<(&str, &str), Failure> {
    let mut ends = text.match_indices("</parameter>").map(|(start, tag)| (&text[..start], &text[start + tag.len()..]));
    let is_markup = |rest: &str| rest.is_empty() || rest.starts_with("<parameter=") || rest.starts_with("</function>");
    let (value, rest) = ends.find(|(_, rest)| is_markup(rest.trim_start())).ok_or(Failure::InsideValue)?;
    let value = value.strip_prefix('\n').unwrap_or(value);
    Ok((value.strip_suffix('\n').unwrap_or(value), rest))
}

/// Strings are written without quotes, so only the tool's schema tells `"42"` from `42`.
fn typed(value: &str, schema: &Json) -> Json {
    let Ok(literal) = serde_json::from_str(value).or_else(|_| Literals::new(value, None).only_value()) else {
        return value.into();
    };
    let allows = |name: &str| {
        let choices = ["anyOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
        let mut types = choices.chain([schema]).map(|schema| &schema["type"]);
        types.any(|kind| kind == name || kind.as_array().is_some_and(|kinds| kinds.contains(&name.into())))
    };
    let is_declared = match literal {
        Json::Null => allows("null"),
        Json::Bool(_) => allows("boolean"),
        Json::Number(_) => allows("number") || allows("integer"),
        Json::Array(_) => allows("array"),
        Json::Object(_) => allows("object"),
        Json::String(_) => return value.into(),
    };
    if is_declared || !allows("string") { literal } else { value.into() }
}

fn find_tool<'t>(tools: &'t [Json], name: &str) -> Option<&'t Json> {
    tools.iter().map(|tool| tool.get("function").unwrap_or(tool)).find(|tool| tool["name"] == name)
}
