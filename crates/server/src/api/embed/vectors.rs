//! `/v1/embeddings`, and llama-server's `/embedding`.

use std::sync::Arc;

use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use brisq::{EmbedOptions, Embedder, Embedding, Normalization, Prompt};
use serde_json::json;

use crate::api::call::{Call, Context, blocking};
use crate::api::field::Field;
use crate::api::llama;
use crate::failure::{Failure, Result};
use crate::http::json_text_response;
use crate::limits;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::api) enum Form {
    OpenAi,
    Llama,
}

struct Order {
    inputs: Vec<Prompt>,
    lengths: Vec<usize>,
    options: EmbedOptions,
    is_base64: bool,
}

pub(in crate::api) async fn embeddings(call: Call, form: Form) -> Result<Response> {
    let app = Arc::clone(&call.app);
    let (Order { inputs, lengths, options, is_base64 }, place) = call.run(order).await?;
    let work = move |embedder: &mut Embedder, turn| embed(embedder, &inputs[turn], &options);
    let embeddings = super::in_turns((&app, place), &lengths, work).await?;
    blocking(move || Ok(json_text_response(write(&embeddings, form, is_base64, app.model_name())?))).await
}

fn order(context: &Context<'_>, body: &Field<'_>) -> Result<Order> {
    let mut options = super::options(context, body)?;
    options.dimensions = body.get("dimensions").count(1, i32::MAX as usize)?.or(options.dimensions);
    options.prompt_name = body.get("prompt_name").str()?.map(str::to_owned).or(options.prompt_name);
    if let Some(code) = body.get("embd_normalize").integer()? {
        options.normalization = Normalization::from_llama_cpp(code.try_into().unwrap_or(i32::MIN))?;
    }
    let format = body.get("encoding_format");
    if !matches!(format.str()?, None | Some("float" | "base64")) {
        return Err(format.unknown("float or base64"));
    }
    let (mut inputs, mut lengths) = (Vec::new(), Vec::new());
    for field in llama::prompt_fields(&body.any(&["input", "content"]), limits::EMBEDDED_TEXTS)? {
        let mut input = llama::prompt(&context.model.tokenizer, &field)?;
        lengths.push(match &mut input {
            Prompt::Text(text) => super::measure(context, &options, text, &field)?,
            Prompt::Tokens(tokens) if tokens.len() <= context.model.context || options.truncate => tokens.len(),
            Prompt::Tokens(tokens) => return Err(field.too_long(tokens.len(), context.model.context)),
            _ => 0,
        });
        inputs.push(input);
    }
    Ok(Order { inputs, lengths, options, is_base64: format.json == "base64" })
}

fn embed(embedder: &mut Embedder, inputs: &[Prompt], options: &EmbedOptions) -> brisq::Result<Vec<Embedding>> {
    let tokens = |input: &Prompt| match input {
        Prompt::Text(text) => embedder.tokenize(text, options),
        Prompt::Tokens(tokens) => Ok(tokens.clone()),
        _ => Ok(Vec::new()),
    };
    let texts = inputs.iter().map(|input| if let Prompt::Text(text) = input { Some(text) } else { None });
    match texts.collect::<Option<Vec<_>>>() {
        Some(texts) => embedder.embed_with(&texts, options),
        None => embedder.embed_tokens(&inputs.iter().map(tokens).collect::<brisq::Result<Vec<_>>>()?, options),
    }
}

/// As text, because a tree of JSON values would take twenty times the vectors' memory.
fn write(embeddings: &[Embedding], form: Form, is_base64: bool, model: &str) -> Result<String> {
    let entry = |(index, embedding): (usize, &Embedding)| {
        let vector = if is_base64 && form == Form::OpenAi {
            let bytes = Vec::from_iter(embedding.values.iter().flat_map(|value| value.to_le_bytes()));
            format!("\"{}\"", STANDARD.encode(bytes))
        } else {
            serde_json::to_string(&embedding.values).map_err(Failure::internal)?
        };
        Ok(match form {
            Form::OpenAi => format!(r#"{{"object":"embedding","index":{index},"embedding":{vector}}}"#),
            Form::Llama => format!(r#"{{"index":{index},"embedding":[{vector}]}}"#),
        })
    };
    let entries = embeddings.iter().enumerate().map(entry).collect::<Result<Vec<_>>>()?.join(",");
    let tokens: usize = embeddings.iter().map(|embedding| embedding.tokens).sum();
    let (model, usage) = (json!(model), json!({ "prompt_tokens": tokens, "total_tokens": tokens }));
    Ok(match form {
        Form::OpenAi => format!(r#"{{"object":"list","model":{model},"usage":{usage},"data":[{entries}]}}"#),
        Form::Llama => format!("[{entries}]"),
    })
}
