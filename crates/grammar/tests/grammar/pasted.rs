//! Schemas as people paste and mistype them.

use brisq_grammar::Grammar;
use serde_json::{Value, json};

use crate::support::matches;

fn compile(value: &Value) -> Result<Grammar, String> {
    Grammar::json_schema(&value.to_string()).map_err(|error| error.to_string())
}

#[test]
fn a_schema_is_heeded_inside_any_wrapper() {
    let schema = json!({
        "type": "object",
        "properties": { "age": { "$ref": "#/$defs/Age" } },
        "required": ["age"],
        "$defs": { "Age": { "enum": [7] } }
    });
    let named = json!({ "name": "person", "description": null, "strict": true, "schema": schema });
    let chat_format = json!({ "type": "json_schema", "json_schema": named });
    let responses_format = json!({ "type": "json_schema", "name": "person", "schema": schema });
    let function = json!({ "name": "person", "description": "Notes an age", "parameters": schema });
    for wrapped in [
        json!({ "schema": schema }),
        json!({ "json_schema": schema }),
        json!({ "json_schema": named }),
        json!({ "response_format": chat_format }),
        json!({ "type": "json_object", "schema": schema }),
        json!({ "text": { "format": responses_format } }),
        json!({ "output_config": { "format": { "type": "json_schema", "schema": schema } } }),
        json!({ "format": schema }),
        json!({ "type": "function", "function": function }),
        json!({ "name": "person", "input_schema": schema }),
        named,
        chat_format,
        responses_format,
        function,
    ] {
        let grammar = compile(&wrapped).unwrap();
        assert!(matches(&grammar, r#"{"age":7}"#), "{wrapped}");
        assert!(!matches(&grammar, r#"{"age":8}"#) && !matches(&grammar, "7"), "{wrapped}");
    }
    let any_object = compile(&json!({ "type": "json_object" })).unwrap();
    assert!(matches(&any_object, r#"{"a":1}"#) && !matches(&any_object, "[]"));
}

#[test]
fn a_schema_that_is_free_by_mistake_is_refused() {
    let string = json!({ "type": "string" });
    for (mistaken, named) in [
        (json!({ "age": "integer" }), "age"),
        (json!({ "name": "Ada", "age": 36 }), "name"),
        (json!({ "title": "string", "description": "string" }), "title"),
        (json!({ "text": string }), "text"),
        (json!({ "name": string, "schema": string }), "name"),
        (json!({ "name": "x", "schema": "{\"type\": \"string\"}" }), "name"),
        (json!({ "name": "x", "schema": { "age": "integer" } }), "age"),
        (json!({ "$defs": { "Name": string } }), "$defs"),
        (json!({ "type": "object", "name": string }), "name"),
        (json!({ "type": "object", "propertys": { "name": string } }), "properties"),
        (json!({ "properties": { "name": string }, "requried": ["name"] }), "required"),
        (json!({ "properties": { "name": { "type": "string", "max_length": 3 } } }), "maxLength"),
        (json!({ "properties": { "address": { "street": string } } }), "street"),
        (json!({ "type": "array", "items": { "typ": "string" } }), "typ"),
    ] {
        let message = compile(&mistaken).unwrap_err();
        assert!(message.contains(&format!("{named:?}")), "{mistaken}: {message}");
    }
}

#[test]
fn a_schema_may_be_free_on_purpose_and_have_words_of_its_own() {
    for meant in [
        json!({}),
        json!({ "$schema": "https://json-schema.org/draft/2020-12/schema", "title": "Anything" }),
        json!({ "type": "object", "id": "a", "note": "b", "x-kind": "string", "propertyOrdering": ["schema"] }),
        json!({ "properties": { "schema": { "description": "Any value", "markdownDescription": "Any *value*" } } }),
        json!({ "age": "integer", "x-guidance": { "lenient": true } }),
    ] {
        assert!(matches(&compile(&meant).unwrap(), r#"{"schema":1}"#), "{meant}");
    }
}

#[test]
fn properties_imply_an_object_and_items_a_list() {
    let object = compile(&json!({ "properties": { "age": { "type": "integer" } }, "required": ["age"] })).unwrap();
    assert!(matches(&object, r#"{"age":7}"#) && !matches(&object, "\"seven\""));
    let list = compile(&json!({ "items": { "type": "integer" } })).unwrap();
    assert!(matches(&list, "[7]") && !matches(&list, "7"));
}

#[test]
fn a_finished_text_can_be_checked() {
    let grammar = Grammar::regex("é+;").unwrap();
    assert!(grammar.matches("éé;"));
    assert!(!grammar.matches("éé") && !grammar.matches("e;") && !grammar.matches("é;;") && !grammar.matches(""));
}
