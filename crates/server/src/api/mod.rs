//! The routes. Those that generate turn a body into requests, and give an [`answer::Answer`] that words the replies.

mod answer;
mod anthropic;
mod call;
mod conversation;
mod embed;
mod field;
mod images;
mod llama;
mod openai;
mod responses;
mod settings;
mod wording;

use std::sync::Arc;

use axum::Router;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::from_fn_with_state;
use axum::routing::{MethodRouter, get, post};

use crate::app::App;
use crate::failure::Failure;
use crate::http::guard;
use answer::generating;
use call::{computing, counting};

pub(crate) fn router(app: &Arc<App>) -> Router {
    let keyed: [(&[&str], MethodRouter<Arc<App>>); _] = [
        (&["/v1/chat/completions", "/chat/completions"], generating(openai::chat)),
        (&["/v1/chat/completions/input_tokens"], counting(openai::chat_request)),
        (&["/v1/completions"], generating(openai::completion)),
        (&["/v1/responses", "/responses"], generating(responses::create)),
        (&["/v1/responses/input_tokens", "/responses/input_tokens"], counting(responses::request)),
        (&["/v1/embeddings"], post(|call| embed::embeddings(call, embed::Form::OpenAi))),
        (&["/embedding", "/embeddings"], post(|call| embed::embeddings(call, embed::Form::Llama))),
        (&["/v1/rerank", "/v1/reranking", "/rerank", "/reranking"], post(embed::rerank)),
        (&["/v1/models", "/models"], get(openai::models)),
        (&["/v1/models/{*name}"], get(openai::model)),
        (&["/v1/messages"], generating(anthropic::message)),
        (&["/v1/messages/count_tokens"], counting(anthropic::request)),
        (&["/completion", "/completions"], generating(llama::completion)),
        (&["/tokenize"], computing(llama::tokenize)),
        (&["/detokenize"], computing(llama::detokenize)),
        (&["/apply-template"], computing(llama::apply_template)),
        (&["/props"], get(llama::props)),
        (if app.options.metrics { &["/metrics"] } else { &[] }, get(llama::metrics)),
    ];
    let routes = keyed.into_iter().flat_map(|(paths, route)| paths.iter().map(move |path| (path, route.clone())));
    routes
        .fold(Router::new(), |router, (path, route)| router.route(path, route))
        .fallback(async |uri: Uri| Failure::new(StatusCode::NOT_FOUND, format!("there is no route {}", uri.path())))
        .method_not_allowed_fallback(async |method: Method| {
            Failure::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route doesn't take {method}"))
        })
        .layer(from_fn_with_state(Arc::clone(app), guard::authenticate))
        // What is added from here on needs no key.
        .route("/health", get(llama::health))
        .route("/v1/health", get(llama::health))
        .merge(if app.options.page { crate::page::routes() } else { Router::new() })
        .layer(from_fn_with_state(Arc::clone(app), guard::screen))
        .with_state(Arc::clone(app))
}
