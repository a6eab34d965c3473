//! A call's arguments in the notations that aren't JSON. The parsers take JSON too, so it serves for what a
//! notation can't be held to.

use brisq_grammar::{Error, MAX_PROPERTIES, Rule};
use serde_json::{Map, Value as Json, json};

use super::Builder;

/// Keywords that say more about a value than the notations here can express.
const COMPLEX_KEYWORDS: [&str; 9] =
    ["$ref", "allOf", "anyOf", "oneOf", "pattern", "format", "prefixItems", "patternProperties", "minProperties"];
/// A bound above this is as good as none, and would be costly to count up to.
const MAX_COUNTED: u64 = 4096;

/// A tool's schema.
pub(super) struct Parameters {
    pub(super) schema: Json,
    is_strict: bool,
}

impl Parameters {
    pub(super) fn of(tool: &Json) -> Self {
        let mut schema = tool["parameters"].as_object().cloned().unwrap_or_default();
        // A tool that lists nothing takes nothing.
        let lists_nothing = schema.get("properties").map_or(schema.is_empty(), |listed| *listed == json!({}));
        if lists_nothing {
            schema.entry("properties").or_insert(json!({}));
            schema.entry("additionalProperties").or_insert(false.into());
        }
        schema.insert("type".into(), "object".into());
        Self { schema: schema.into(), is_strict: tool["strict"] == true }
    }
}

impl Builder<'_> {
    /// JSON under `part`, which is the tool's schema or lies within it.
    pub(super) fn json(&mut self, parameters: &Parameters, part: &Json) -> Result<Rule, Error> {
        let mut part = part.clone();
        for key in ["$defs", "definitions"] {
            if let Some(part) = part.as_object_mut()
                && let Some(definitions) = parameters.schema.get(key)
            {
                part.entry(key).or_insert_with(|| definitions.clone());
            }
        }
        self.composer.json(&part, parameters.is_strict)
    }

    /// `<parameter=a>…</parameter>` for each argument, if the schema can be written so.
    pub(super) fn xml_arguments(&mut self, parameters: &Parameters) -> Result<Option<Rule>, Error> {
        let Some(properties) = listed_properties(&parameters.schema) else { return Ok(None) };
        let mut parts = Vec::new();
        for (key, schema) in properties {
            let Some(value) = self.xml_value(parameters, schema)? else { return Ok(None) };
            let tagged = [self.composer.text(&format!("<parameter={key}>\n")), value, self.composer.text("\n")];
            let tagged = self.composer.sequence(&tagged);
            parts.push(if is_required(&parameters.schema, key) { tagged } else { self.composer.optional(tagged) });
        }
        Ok(Some(self.composer.sequence(&parts)))
    }

    /// A value and its closing tag. Strings have no quotes.
    fn xml_value(&mut self, parameters: &Parameters, schema: &Json) -> Result<Option<Rule>, Error> {
        const CLOSE: &str = "\n</parameter>";
        let rules = if let Some(words) = words(schema) {
            // The parser knows a word such as `1` for a string only by its declared type.
            let is_clear = |word: &&str| schema["type"] == "string" || word.starts_with(char::is_alphabetic);
            words.iter().map(|word| is_clear(word).then(|| self.composer.text(&format!("{word}{CLOSE}")))).collect()
        } else if let Some(pattern) = plain_string(schema) {
            vec![Some(self.composer.text_without(&pattern, CLOSE.trim_start(), CLOSE))]
        } else if let Some(choices) = schema["anyOf"].as_array() {
            choices.iter().map(|choice| self.xml_value(parameters, choice)).collect::<Result<_, _>>()?
        } else if schema["type"].as_str().is_some_and(|kind| kind != "string") {
            let parts = [self.json(parameters, schema)?, self.composer.text(CLOSE)];
            vec![Some(self.composer.sequence(&parts))]
        } else {
            Vec::new()
        };
        let rules = rules.into_iter().collect::<Option<Vec<_>>>().filter(|rules| !rules.is_empty());
        Ok(rules.map(|rules| self.composer.choice(&rules)))
    }

    /// `{a:1,b:…}`, with `quote` around strings.
    pub(super) fn gemma_arguments(&mut self, parameters: &Parameters, quote: &str) -> Result<Rule, Error> {
        self.gemma_value(parameters, &parameters.schema, quote)
    }

    fn gemma_value(&mut self, parameters: &Parameters, schema: &Json, quote: &str) -> Result<Rule, Error> {
        let is_list = schema["type"] == "array" && schema["items"].is_object() && !is_complex(schema);
        let parts = if let Some(words) = words(schema) {
            let words: Vec<_> = words.iter().map(|word| self.composer.text(word)).collect();
            vec![self.markup(quote), self.composer.choice(&words), self.markup(quote)]
        } else if let Some(pattern) = plain_string(schema) {
            vec![self.markup(quote), self.text_until(&pattern, quote)]
        } else if let Some(properties) = listed_properties(schema) {
            // The template shows them in this order.
            let mut properties: Vec<_> = properties.iter().collect();
            properties.sort_by_key(|(key, _)| key.to_lowercase());
            let mut fields = Vec::new();
            for (key, value) in properties {
                let field = [self.composer.text(&format!("{key}:")), self.gemma_value(parameters, value, quote)?];
                fields.push((self.composer.sequence(&field), is_required(schema, key)));
            }
            vec![self.composer.text("{"), self.with_commas(&fields), self.composer.text("}")]
        } else if is_list && schema["maxItems"] != 0 {
            let item = self.gemma_value(parameters, &schema["items"], quote)?;
            let (least, most) = bounds(schema, "Items");
            let next = [self.composer.text(","), item];
            let next = self.composer.sequence(&next);
            let others = self.composer.repeated(next, least.saturating_sub(1), most.map(|most| most - 1));
            let items = self.composer.sequence(&[item, others]);
            vec![self.composer.text("["), self.with_commas(&[(items, least > 0)]), self.composer.text("]")]
        } else {
            vec![self.json(parameters, schema)?]
        };
        Ok(self.composer.sequence(&parts))
    }

    /// The fields in order, less any that aren't required.
    fn with_commas(&mut self, fields: &[(Rule, bool)]) -> Rule {
        let comma = self.composer.text(",");
        self.composer.separated(fields, comma)
    }
}

fn is_complex(schema: &Json) -> bool {
    COMPLEX_KEYWORDS.iter().chain(&["enum", "const"]).any(|keyword| schema.get(keyword).is_some())
}

fn is_required(schema: &Json, key: &str) -> bool {
    schema["required"].as_array().is_some_and(|names| names.iter().any(|name| name == key))
}

/// The properties of an object that names them all, with names that need no quotes.
fn listed_properties(schema: &Json) -> Option<&Map<String, Json>> {
    let listed = schema["properties"].as_object().filter(|_| schema["type"] == "object" && !is_complex(schema))?;
    // As JSON, such an object is refused.
    if listed.len().max(schema["required"].as_array().map_or(0, Vec::len)) > MAX_PROPERTIES {
        return None;
    }
    let is_word = |key: &String| !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    let mut required = schema["required"].as_array().into_iter().flatten().filter_map(Json::as_str);
    let has_others = schema.get("additionalProperties").map_or(listed.is_empty(), |others| *others != false);
    (!has_others && listed.keys().all(is_word) && required.all(|name| listed.contains_key(name))).then_some(listed)
}

/// The strings that are the only values of a schema.
fn words(schema: &Json) -> Option<Vec<&str>> {
    let values = schema.get("const").map(std::slice::from_ref).or(schema["enum"].as_array().map(Vec::as_slice))?;
    values.iter().map(Json::as_str).collect::<Option<Vec<_>>>().filter(|words| !words.is_empty())
}

/// A regular expression for a string that is free in all but its length.
fn plain_string(schema: &Json) -> Option<String> {
    let (least, most) = bounds(schema, "Length");
    let most = most.map(|most| most.to_string()).unwrap_or_default();
    (schema["type"] == "string" && !is_complex(schema)).then(|| format!("(?s:.{{{least},{most}}})"))
}

fn bounds(schema: &Json, of: &str) -> (usize, Option<usize>) {
    let bound = |side: &str| schema[format!("{side}{of}")].as_u64().filter(|&bound| bound <= MAX_COUNTED);
    (bound("min").unwrap_or(0) as usize, bound("max").map(|most| most as usize))
}
