//! `/v1/rerank`, in Jina's and Cohere's form, and in that of Text Embeddings Inference.

use std::ops::Range;
use std::sync::Arc;

use axum::response::Response;
use brisq::{EmbedOptions, Embedder, Ranked};
use serde_json::{Value as Json, json};

use crate::api::call::{Call, Context, blocking};
use crate::api::field::Field;
use crate::failure::Result;
use crate::http::counted_response;
use crate::limits;

struct Order {
    query: String,
    documents: Vec<String>,
    /// The tokens of each document together with the query.
    lengths: Vec<usize>,
    options: EmbedOptions,
    top: usize,
    returns_documents: bool,
    is_tei: bool,
}

pub(in crate::api) async fn rerank(call: Call) -> Result<Response> {
    let app = Arc::clone(&call.app);
    let (order, _place) = call.run(|context, body| order(context, body).map(Arc::new)).await?;
    let shared = Arc::clone(&order);
    let work = move |embedder: &mut Embedder, turn: Range<usize>| {
        let mut ranked = embedder.rank_with(&shared.query, &shared.documents[turn.clone()], &shared.options)?;
        ranked.iter_mut().for_each(|ranked| ranked.index += turn.start);
        Ok(ranked)
    };
    let ranked = super::in_turns(&app, &order.lengths, work).await?;
    blocking(move || counted_response(&app, write(&order, ranked, app.model_name()).to_string())).await
}

fn order(context: &Context<'_>, body: &Field<'_>) -> Result<Order> {
    let options = super::options(context, body)?;
    let read = |field: Field<'_>| {
        let mut text = field.get("text").given().unwrap_or_else(|| field.clone()).text()?.to_owned();
        super::measure(context, &options, &mut text, &field).map(|length| (text, length))
    };
    let ((query, query_length), list) = (read(body.get("query"))?, body.any(&["documents", "texts"]));
    if !(1..=limits::EMBEDDED_TEXTS).contains(&list.items()?.len()) {
        return Err(list.invalid(format_args!("must hold 1 to {} texts", limits::EMBEDDED_TEXTS)));
    }
    let documents = list.items()?.map(|document| read(document).map(|(text, length)| (text, query_length + length)));
    let (documents, lengths): (_, Vec<_>) = documents.collect::<Result<_>>()?;
    super::refuse_other_cuts(context, body, &lengths)?;
    Ok(Order {
        query,
        documents,
        lengths,
        top: body.get("top_n").limit()?.unwrap_or(usize::MAX),
        returns_documents: body.any(&["return_documents", "return_text"]).is_true()?,
        is_tei: body.json["documents"].is_null(),
        options,
    })
}

fn write(order: &Order, mut ranked: Vec<Ranked>, model: &str) -> Json {
    ranked.sort_by(|a, b| b.score.total_cmp(&a.score));
    let result = |ranked: &Ranked| {
        let score = if order.is_tei { "score" } else { "relevance_score" };
        let (mut result, text) =
            (json!({ "index": ranked.index, score: ranked.score }), &order.documents[ranked.index]);
        match (order.returns_documents, order.is_tei) {
            (false, _) => {}
            (_, true) => result["text"] = json!(text),
            _ => result["document"] = json!({ "text": text }),
        }
        result
    };
    let results: Json = ranked.iter().take(order.top).map(result).collect();
    let tokens: usize = ranked.iter().map(|ranked| ranked.tokens).sum();
    let usage = json!({ "prompt_tokens": tokens, "total_tokens": tokens });
    if order.is_tei { results } else { json!({ "object": "list", "model": model, "usage": usage, "results": results }) }
}
