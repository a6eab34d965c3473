//! The routes of models that embed or rerank.

mod rerank;
mod vectors;

use std::ops::Range;
use std::sync::Arc;

use brisq::{EmbedOptions, Embedder, EncodeOptions};
use tokio::sync::Mutex;

use super::call::{Context, blocking};
use super::field::Field;
use crate::app::App;
use crate::failure::{Failure, Result};
pub(super) use rerank::rerank;
pub(super) use vectors::{Form, embeddings};

/// Other requests get their turn after about this many tokens.
const TURN_TOKENS: usize = 1024;
/// A text that is to be truncated is first cut after this many bytes for each token of the window.
const BYTES_PER_TOKEN: usize = 64;

fn options(context: &Context<'_>, body: &Field<'_>) -> Result<EmbedOptions> {
    context.model.embedder()?;
    let mut options = context.app.options.embedding.clone();
    options.truncate = body.get("truncate").bool()?.unwrap_or(options.truncate);
    Ok(options)
}

/// Refuses the ways of cutting that brisq lacks, if they would apply to inputs of these lengths. Some clients always
/// ask for one.
fn refuse_other_cuts(context: &Context<'_>, body: &Field<'_>, lengths: &[usize]) -> Result<()> {
    let longest = lengths.iter().copied().max().unwrap_or(0);
    for name in ["truncate_prompt_tokens", "max_tokens_per_doc"] {
        let field = body.get(name);
        if field.limit()?.is_some_and(|most| most > 0 && longest > most) {
            return Err(field.invalid("would cut a text, which is not supported; shorten the text, or leave it out"));
        }
    }
    // Text Embeddings Inference can keep a text's end instead of its start.
    let direction = body.any(&["truncation_direction", "truncation_side"]);
    let keeps_end = direction.str()?.is_some_and(|side| !side.eq_ignore_ascii_case("right"));
    if keeps_end && longest >= context.model.context {
        return Err(direction.unknown("right"));
    }
    Ok(())
}

/// Counts a text's tokens before the model is taken, so that a huge text keeps nobody else from it.
fn measure(context: &Context<'_>, options: &EmbedOptions, text: &mut String, field: &Field<'_>) -> Result<usize> {
    context.check_client()?;
    let window = context.model.context;
    let encode = |text: &str| context.model.tokenizer.encode_up_to(text, EncodeOptions::RAW_PROMPT, window);
    let start = text.floor_char_boundary(window * BYTES_PER_TOKEN);
    // The cut must lie well beyond the window, which it doesn't after a long run of spaces that make no tokens.
    if options.truncate && start < text.len() && encode(&text[..start]).tokens.len() > 2 * window {
        text.truncate(start);
        return Ok(window);
    }
    let encoded = encode(text);
    if encoded.tokens.len() > window && !options.truncate {
        return Err(field.too_long(&encoded, context.model));
    }
    Ok(encoded.tokens.len().min(window))
}

/// Runs `work` on inputs of these lengths, a few at a time. It stops early if the client leaves.
async fn in_turns<T: Send + 'static>(
    app: &App,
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
