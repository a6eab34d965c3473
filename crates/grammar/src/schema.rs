//! Prepares a JSON schema for llguidance, so that a small model can't ramble within it.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value, json};

use crate::error::{Error, Result};
use crate::grammar::SCHEMA;
use crate::{schema_mistakes, schema_wrappers};

/// At most one space, or one line break with its indentation, between two of JSON's tokens.
pub(crate) const WHITESPACE: &str = r"\x20|\n[\x20\t]{0,40}";
/// llguidance follows references by recursion, so their number and depth decide how much stack it may need.
const MAX_REFERENCE_LEVELS: usize = 10_000;
/// llguidance takes a bound's whole part as an `i64`, and negates it. This round number is within that range.
const WIDEST_BOUND: f64 = 9e18;
/// llguidance's own keyword for its options.
pub(crate) const OPTIONS: &str = "x-guidance";

/// Keywords whose value is a schema or a list of schemas, for a part of the instance or for an alternative.
const NESTED: [&str; 7] =
    ["items", "prefixItems", "additionalItems", "additionalProperties", "anyOf", "oneOf", "allOf"];
/// Keywords whose value maps names to schemas.
const NAMED: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];

pub(crate) fn any_object() -> Value {
    json!({ "type": "object", OPTIONS: { "whitespace_pattern": WHITESPACE } })
}

/// Reads the schema that a reply is to follow. It may come in an API's wrapper, and must not be free by mistake.
pub(crate) fn parse_for_reply(text: &str) -> Result<Value> {
    let mut schema = schema_wrappers::unwrap(read(text)?);
    let is_lenient = schema[OPTIONS]["lenient"] == true;
    if let Some(schema) = schema.as_object_mut().filter(|_| !is_lenient) {
        schema_mistakes::check(schema).map_err(invalid)?;
    }
    prepare(schema)
}

pub(crate) fn parse(text: &str) -> Result<Value> {
    prepare(read(text)?)
}

fn read(text: &str) -> Result<Value> {
    serde_json::from_str(text).map_err(|error| invalid(format!("it is not JSON: {error}")))
}

fn invalid(problem: String) -> Error {
    Error::Invalid { kind: SCHEMA, problem }
}

fn prepare(schema: Value) -> Result<Value> {
    let mut schema = match schema {
        Value::Object(schema) => schema,
        Value::Bool(true) => Map::new(),
        _ => return Err(invalid("it must be an object, such as {\"type\": \"string\"}".to_owned())),
    };
    let Value::Object(options) = schema.entry(OPTIONS).or_insert_with(|| json!({})) else {
        return Err(invalid(format!("{OPTIONS} must be an object")));
    };
    // Whoever sets the whitespace explicitly keeps that setting.
    if !options.contains_key("whitespace_flexible") {
        options.entry("whitespace_pattern").or_insert(WHITESPACE.into());
    }
    simplify(&mut schema);
    let (schema, mut references) = (schema.into(), HashMap::new());
    find_references(&schema, 0, &mut references);
    if references.values().sum::<usize>() > MAX_REFERENCE_LEVELS {
        return Err(invalid(format!("its $ref targets could nest more than {MAX_REFERENCE_LEVELS} deep; use fewer")));
    }
    Ok(schema)
}

/// Rewrites what generators of schemas add for a plain type, and llguidance would refuse. Nothing more becomes valid.
fn simplify(schema: &mut Map<String, Value>) {
    schema.retain(|keyword, value| match keyword.as_str() {
        "uniqueItems" => *value != false,
        "propertyNames" => *value != json!({ "type": "string" }),
        _ => true,
    });
    // llguidance would compare each branch with each, only to find that they don't overlap.
    if !schema.contains_key("anyOf")
        && schema.get("oneOf").is_some_and(are_different_words)
        && let Some(branches) = schema.shift_remove("oneOf")
    {
        schema.insert("anyOf".to_owned(), branches);
    }
    // llguidance lowers an integer's upper bound itself.
    let is_integer = schema.get("type").is_some_and(|kind| kind == "integer");
    for (keyword, value) in schema.iter_mut() {
        match (keyword.as_str(), value.as_f64()) {
            ("minimum" | "exclusiveMinimum", Some(bound)) if bound <= i64::MIN as f64 => *value = json!(-WIDEST_BOUND),
            ("maximum" | "exclusiveMaximum", Some(bound)) if bound >= i64::MAX as f64 && !is_integer => {
                *value = json!(WIDEST_BOUND);
            }
            _ => {}
        }
    }
    subschemas(schema).for_each(simplify);
}

/// Whether there are many branches and each has its own constant string, as in an enum whose values have titles.
fn are_different_words(branches: &Value) -> bool {
    // Short lists cost nothing, and stay as they are for any reference that points into them.
    const FEW: usize = 128;
    let Some(branches) = branches.as_array().filter(|branches| branches.len() > FEW) else { return false };
    let words: HashSet<&str> = branches.iter().filter_map(|branch| branch["const"].as_str()).collect();
    words.len() == branches.len()
}

/// The schemas that are written directly within this one.
pub(crate) fn subschemas(schema: &mut Map<String, Value>) -> impl Iterator<Item = &mut Map<String, Value>> {
    let inner = schema.iter_mut().flat_map(|(keyword, value)| {
        match (value, NAMED.contains(&keyword.as_str()), NESTED.contains(&keyword.as_str())) {
            (Value::Object(named), true, _) => Vec::from_iter(named.values_mut()),
            (Value::Array(listed), _, true) => Vec::from_iter(listed),
            (single, _, true) => vec![single],
            _ => Vec::new(),
        }
    });
    inner.filter_map(Value::as_object_mut)
}

/// Has a parsed schema's keywords passed over if they can't be enforced.
pub(crate) fn make_lenient(schema: &mut Value) {
    (schema[OPTIONS]["lenient"], schema[OPTIONS]["coerce_one_of"]) = (true.into(), true.into());
}

/// Whether any object within `value` has this key.
pub(crate) fn mentions(value: &Value, key: &str) -> bool {
    match value {
        Value::Object(members) => members.contains_key(key) || members.values().any(|inner| mentions(inner, key)),
        Value::Array(items) => items.iter().any(|inner| mentions(inner, key)),
        _ => false,
    }
}

/// Notes for each target of a `$ref` how deep in the document it is mentioned at most.
fn find_references<'a>(value: &'a Value, depth: usize, deepest: &mut HashMap<&'a str, usize>) {
    if let Some(target) = value.get("$ref").and_then(Value::as_str) {
        let known = deepest.entry(target).or_default();
        *known = depth.max(*known);
    }
    let (items, members) =
        (value.as_array().into_iter().flatten(), value.as_object().into_iter().flat_map(Map::values));
    items.chain(members).for_each(|inner| find_references(inner, depth + 1, deepest));
}

/// Forbids further properties in objects that list theirs and are silent about others, as llama.cpp does. Gives `None`
/// if nothing changes, or if several schemas describe one object, so that none of them lists all its properties.
pub(crate) fn without_unlisted_properties(schema: &Value) -> Option<Value> {
    let mut narrowed = schema.clone();
    close_objects(narrowed.as_object_mut()?)?;
    (narrowed != *schema).then_some(narrowed)
}

fn close_objects(schema: &mut Map<String, Value>) -> Option<()> {
    if merges_schemas(schema) {
        return None;
    }
    if lists_all_properties(schema) {
        schema.insert("additionalProperties".to_owned(), false.into());
    }
    if let Some(kind) = implied_type(schema) {
        schema.insert("type".to_owned(), kind.into());
    }
    subschemas(schema).try_for_each(close_objects)
}

/// The type that a schema describes without naming it. By the standard, a value of any other type would be valid too.
fn implied_type(schema: &Map<String, Value>) -> Option<&'static str> {
    let has_any = |keywords: &[&str]| keywords.iter().any(|keyword| schema.contains_key(*keyword));
    if has_any(&["type", "const", "enum", "$ref", "allOf", "anyOf", "oneOf"]) {
        return None;
    }
    match (has_any(&["properties", "required"]), has_any(&["items", "prefixItems"])) {
        (true, false) => Some("object"),
        (false, true) => Some("array"),
        _ => None,
    }
}

fn merges_schemas(schema: &Map<String, Value>) -> bool {
    let has = |keyword: &&str| schema.contains_key(*keyword);
    let own = usize::from(["properties", "required", "patternProperties", "minProperties"].iter().any(has));
    let all_of = schema.get("allOf").and_then(Value::as_array).map_or(0, Vec::len);
    own + all_of + ["$ref", "anyOf", "oneOf"].into_iter().filter(has).count() > 1
}

fn lists_all_properties(schema: &Map<String, Value>) -> bool {
    let Some(Value::Object(listed)) = schema.get("properties") else { return false };
    let speaks_of_others = ["additionalProperties", "patternProperties", "minProperties", "const", "enum"];
    let mut required = schema.get("required").and_then(Value::as_array).into_iter().flatten();
    !listed.is_empty()
        && !speaks_of_others.iter().any(|keyword| schema.contains_key(*keyword))
        && required.all(|name| name.as_str().is_some_and(|name| listed.contains_key(name)))
}
