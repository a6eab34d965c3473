//! The routes of models that embed or rerank.

mod rerank;
mod vectors;

use std::ops::Range;
use std::sync::Arc;

use brisq::{EmbedOptions, Embedder, EncodeOptions};
use tokio::sync::Mutex;

use super::call::{Context, blocking};
use super::field::Field;
use crate::app::{App, Place};
use crate::failure::{Failure, Result};
pub(super) use rerank::rerank;
pub(super) use vectors::{Form, embeddings};

/// Other requests get their turn after about this many tokens.
const TURN_TOKENS: usize = 1024;
/// Text beyond this many bytes for each token of the window is cut off unread, if it is to be truncated.
const MAX_TOKEN_BYTES: usize = 64;

fn options(context: &Context<'_>, body: &Field<'_>) -> Result<EmbedOptions> {
    context.model.embedder()?;
    let mut options = context.app.options.embedding.clone();
    options.truncate = body.get("truncate").bool()?.unwrap_or(options.truncate);
    Ok(options)
}

/// Counts a text's tokens before the model is taken, so that a huge text keeps nobody else from it.
fn measure(context: &Context<'_>, options: &EmbedOptions, text: &mut String, field: &Field<'_>) -> Result<usize> {
    let window = context.model.context;
    if options.truncate {
        text.truncate(text.floor_char_boundary(window * MAX_TOKEN_BYTES));
    }
    let tokens = context.model.tokenizer.encode(text, EncodeOptions::RAW_PROMPT).len();
    if tokens > window && !options.truncate {
        return Err(field.too_long(tokens, window));
    }
    Ok(tokens.min(window))
}

/// Runs `work` on inputs of these lengths, a few at a time. It stops early if the client leaves.
async fn in_turns<T: Send + 'static>(
    (app, _place): (&App, Place),
    lengths: &[usize],
    work: impl Fn(&mut Embedder, Range<usize>) -> brisq::Result<Vec<T>> + Send + Sync + 'static,
) -> Result<Vec<T>> {
    let (embedder, work, mut results) = (app.model()?.embedder()?, Arc::new(work), Vec::new());
    let mut start = 0;
    while start < lengths.len() {
        let sums = lengths[start..].iter().scan(0, |sum, length| Some(std::mem::replace(sum, *sum + length)));
        let turn = start..start + sums.take_while(|&sum| sum < TURN_TOKENS).count();
        let (mut embedder, work, tokens) =
            (Mutex::lock_owned(Arc::clone(embedder)).await, Arc::clone(&work), lengths[turn.clone()].iter().sum());
        let (first, began) = (std::mem::replace(&mut start, turn.end), std::time::Instant::now());
        let located = move |error| {
            let mut failure = Failure::from(error);
            if first > 0 {
                failure.message += &format!(" (counting from input {first})");
            }
            failure
        };
        results.extend(blocking(move || work(&mut embedder, turn).map_err(located)).await?);
        app.metrics().count_embedded(tokens, began.elapsed());
    }
    Ok(results)
}
