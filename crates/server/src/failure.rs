//! A request's failure, and how each API words it.

use std::fmt::Display;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use brisq::{Encoded, ErrorKind};
use serde_json::{Value as Json, json};

use crate::app::{Loaded, Work};
use crate::http::json_response;

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

/// Messages quote what a client sent.
const MAX_MESSAGE_CHARS: usize = 1500;

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    status: StatusCode,
    pub(crate) message: String,
    /// The field at fault.
    param: Option<String>,
    /// The prompt's tokens and the context's, if the prompt is too long.
    overflow: Option<(usize, usize)>,
    /// Whether only the start of that prompt was counted.
    is_lower_bound: bool,
    /// What helps then, besides a shorter request.
    remedy: &'static str,
}

/// Whose error objects a route's clients expect.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Dialect {
    OpenAi,
    Anthropic,
    Llama,
}

impl Dialect {
    pub(crate) fn of_path(path: &str) -> Self {
        match path {
            _ if path.starts_with("/v1/messages") => Self::Anthropic,
            _ if ["/v1/", "/chat/", "/responses"].iter().any(|start| path.starts_with(start)) => Self::OpenAi,
            _ => Self::Llama,
        }
    }
}

impl Failure {
    pub(crate) fn new(status: StatusCode, message: impl Display) -> Self {
        let message = message.to_string().chars().take(MAX_MESSAGE_CHARS).collect();
        Self {
            status,
            message,
            param: None,
            overflow: None,
            is_lower_bound: false,
            remedy: "start the server with a larger -c",
        }
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(crate) fn internal(message: impl Display) -> Self {
        log::error!("a request failed: {message}");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    /// A text that the model's context or window doesn't hold.
    pub(crate) fn too_long(text: &Encoded, model: &Loaded) -> Self {
        let mut failure = Self::invalid("");
        failure.overflow = Some((text.tokens.len(), model.context));
        failure.is_lower_bound = !text.is_whole;
        if let Work::Embeddings(_) = model.work {
            failure.remedy = r#"send "truncate": true, or raise -c if the model allows it"#;
        }
        failure
    }

    pub(crate) fn about(self, param: &str) -> Self {
        Self { param: Some(param.to_owned()), ..self }
    }

    pub(crate) fn to_json(&self, dialect: Dialect) -> Json {
        let kind = match (self.status.as_u16(), dialect) {
            (_, Dialect::Llama) if self.overflow.is_some() => "exceed_context_size_error",
            (401, _) => "authentication_error",
            (403, _) => "permission_error",
            (404, _) => "not_found_error",
            (413, Dialect::Anthropic) => "request_too_large",
            (429, _) => "rate_limit_error",
            (..500, _) => "invalid_request_error",
            (_, Dialect::Anthropic) => "api_error",
            (503, _) => "unavailable_error",
            _ => "server_error",
        };
        let bound = if self.is_lower_bound { "at least " } else { "" };
        // Clients search for these words to decide that they have to shorten a conversation.
        let message = match (self.overflow, dialect) {
            (None, _) => self.message.clone(),
            (Some((tokens, context)), Dialect::Anthropic) => {
                format!("prompt is too long: {tokens} tokens > {context} maximum of the context")
            }
            (Some((tokens, context)), _) => format!(
                "the request ({bound}{tokens} tokens) exceeds the available context size. This model's maximum context \
                length is {context} tokens; shorten the request, or {}",
                self.remedy
            ),
        };
        let code = match (self.status.as_u16(), dialect) {
            (_, Dialect::Anthropic) => return json!({ "type": "error", "error": { "type": kind, "message": message } }),
            (status, Dialect::Llama) => status.into(),
            _ if self.overflow.is_some() => "context_length_exceeded".into(),
            (401, _) => "invalid_api_key".into(),
            (429, _) => "rate_limit_exceeded".into(),
            _ => Json::Null,
        };
        let mut error = json!({ "message": message, "type": kind, "param": self.param, "code": code });
        if let Some((tokens, context)) = self.overflow {
            (error["n_prompt_tokens"], error["n_ctx"]) = (tokens.into(), context.into());
        }
        json!({ "error": error })
    }

    pub(crate) fn to_response(&self, dialect: Dialect) -> Response {
        let mut response = (self.status, json_response(&self.to_json(dialect))).into_response();
        let advice = match self.status.as_u16() {
            401 => Some((header::WWW_AUTHENTICATE, "Bearer")),
            429 | 503 => Some((header::RETRY_AFTER, "1")),
            _ => None,
        };
        response.headers_mut().extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

/// The outermost layer knows the route, and finishes the response.
impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut response = self.status.into_response();
        response.extensions_mut().insert(self);
        response
    }
}

impl From<brisq::Error> for Failure {
    fn from(error: brisq::Error) -> Self {
        match error.kind() {
            ErrorKind::Device | ErrorKind::OutOfMemory | ErrorKind::ModelChanged => Self::internal(error),
            _ => Self {
                overflow: error.overflow(),
                is_lower_bound: error.overflow_is_lower_bound(),
                ..Self::invalid(error)
            },
        }
    }
}
