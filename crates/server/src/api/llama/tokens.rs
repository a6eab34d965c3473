//! Prompts as text and as tokens, and the routes between the two.

use brisq::{EncodeOptions, Prompt, Tokenizer};
use serde_json::{Value as Json, json};

use crate::api::call::Context;
use crate::api::field::Field;
use crate::api::openai;
use crate::failure::Result;
use crate::limits;

pub(in crate::api) fn prompts(tokenizer: &Tokenizer, field: &Field<'_>) -> Result<Vec<Prompt>> {
    prompt_fields(field, limits::CHOICES)?.iter().map(|field| prompt(tokenizer, field)).collect()
}

/// One prompt or a list of them. A list with a number in it is one prompt, of tokens and texts.
pub(in crate::api) fn prompt_fields<'j>(field: &Field<'j>, most: usize) -> Result<Vec<Field<'j>>> {
    let is_one = field.json.as_array().is_none_or(|items| items.iter().any(Json::is_number));
    let prompts = if is_one { vec![field.clone()] } else { field.one_or_more() };
    if !(1..=most).contains(&prompts.len()) {
        return Err(field.invalid(format_args!("must hold 1 to {most} texts")));
    }
    Ok(prompts)
}

pub(in crate::api) fn prompt(tokenizer: &Tokenizer, field: &Field<'_>) -> Result<Prompt> {
    match field.json {
        Json::Array(_) => mixed(tokenizer, field, EncodeOptions::RAW_PROMPT).map(Prompt::Tokens),
        _ => field.text().map(|text| Prompt::Text(text.into())),
    }
}

/// The tokens of a text, or of a list of texts and tokens.
fn mixed(tokenizer: &Tokenizer, field: &Field<'_>, mut options: EncodeOptions) -> Result<Vec<u32>> {
    let mut tokens = Vec::new();
    for item in field.one_or_more() {
        match item.json {
            Json::String(text) => tokens.extend(tokenizer.encode(text, options)),
            _ => tokens.push(item.token(tokenizer.vocab_size())?),
        }
        options.add_special = false;
    }
    Ok(tokens)
}

pub(in crate::api) fn tokenize(context: &Context<'_>, body: &Field<'_>) -> Result<Json> {
    let (tokenizer, content) = (&context.model.tokenizer, body.get("content"));
    let parses_special = body.get("parse_special").bool()?.unwrap_or(true);
    let tokens = mixed(tokenizer, &content, EncodeOptions::new(body.get("add_special").is_true()?, parses_special))?;
    if tokens.len() > limits::JSON_VALUES {
        return Err(content.invalid(format_args!("has more than {} tokens; send it in parts", limits::JSON_VALUES)));
    }
    let with_piece = |&id: &u32| {
        let bytes = tokenizer.token_bytes(id);
        json!({ "id": id, "piece": std::str::from_utf8(&bytes).map_or_else(|_| json!(bytes), Json::from) })
    };
    let tokens: Json =
        if body.get("with_pieces").is_true()? { tokens.iter().map(with_piece).collect() } else { tokens.into() };
    Ok(Json::from_iter([("tokens", tokens)]))
}

pub(in crate::api) fn detokenize(context: &Context<'_>, body: &Field<'_>) -> Result<Json> {
    let tokenizer = &context.model.tokenizer;
    let tokens = body.get("tokens").items()?.map(|id| id.token(tokenizer.vocab_size())).collect::<Result<Vec<_>>>()?;
    Ok(json!({ "content": spelling(tokenizer, &tokens) }))
}

pub(in crate::api) fn apply_template(context: &Context<'_>, body: &Field<'_>) -> Result<Json> {
    let request = openai::chat_request(context, body)?;
    let messages = if let Prompt::Chat(messages) = &request.prompt { &messages[..] } else { &[] };
    let (tokenizer, bos) = (&context.model.tokenizer, context.model.tokenizer.bos());
    let prompt = tokenizer.render_chat(messages, &request.chat)?;
    // `/completion` adds it again.
    Ok(json!({ "prompt": prompt.strip_prefix(&spelling(tokenizer, bos.as_slice())).unwrap_or(&prompt) }))
}

/// The text of tokens, with control tokens spelled out.
pub(super) fn spelling(tokenizer: &Tokenizer, tokens: &[u32]) -> String {
    let bytes = tokens.iter().flat_map(|&token| tokenizer.token_bytes(token).into_owned());
    String::from_utf8_lossy(&Vec::from_iter(bytes)).into_owned()
}
