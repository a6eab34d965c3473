//! `/v1/models`, with the fields of OpenAI's list, Anthropic's and llama-server's.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use serde_json::{Value as Json, json};

use crate::api::common;
use crate::api_error::{ApiError, Result};
use crate::app::App;
use crate::http::json_response;

pub(in crate::api) async fn models(State(app): State<Arc<App>>) -> Result<Response> {
    let name = app.model_name();
    let capabilities = match app.model()? {
        model if model.embedder().is_ok() => &["embedding"][..],
        model if model.accepts_images => &["completion", "multimodal"],
        _ => &["completion"],
    };
    Ok(json_response(&json!({
        "object": "list",
        "data": [describe(&app)?],
        "has_more": false,
        "first_id": name,
        "last_id": name,
        "models": [{ "name": name, "model": name, "type": "model", "capabilities": capabilities }],
    })))
}

pub(in crate::api) async fn model(State(app): State<Arc<App>>, Path(name): Path<String>) -> Result<Response> {
    if name != app.model_name() && !app.options.names.contains(&name) {
        return Err(ApiError::new(StatusCode::NOT_FOUND, format!("the model is {}, not {name}", app.model_name())));
    }
    Ok(json_response(&describe(&app)?))
}

fn describe(app: &App) -> Result<Json> {
    let model = app.model()?;
    Ok(json!({
        "id": app.model_name(),
        "object": "model",
        "created": common::now(),
        "owned_by": "brisq",
        "type": "model",
        "display_name": app.model_name(),
        // Anthropic's value for a date that isn't known.
        "created_at": "1970-01-01T00:00:00Z",
        "lifecycle": "active",
        "max_input_tokens": model.context,
        "aliases": app.options.names,
        "max_model_len": model.context,
        "meta": { "n_ctx": model.context, "n_vocab": model.tokenizer.vocab_size() },
    }))
}
