//! Running a route's requests, and sending their replies whole or as server-sent events.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, post};
use brisq::{Event, Reply, Request};
use serde_json::Value as Json;
use tokio::time::timeout;

use super::call::{Call, Translation, blocking};
use crate::app::App;
use crate::engine::{Ticket, Update};
use crate::failure::{Failure, Result};
use crate::http::counted_response;
use crate::limits;

/// Words the replies to one HTTP request as its API does.
pub(super) trait Answer: Send + 'static {
    fn whole(&self, replies: &[Reply]) -> Json;

    /// The start of a stream. The replies have only their prompts' lengths yet.
    fn open(&mut self, _replies: &[Reply], _frames: &mut Frames) {}

    /// `reply` is the one that `update` belongs to, up to and with it.
    fn update(&mut self, update: &Update, reply: &Reply, frames: &mut Frames);

    /// The end of a stream, after that of all its replies.
    fn close(&mut self, _replies: &[Reply], _frames: &mut Frames) {}

    /// The end of a stream that has failed.
    fn fail(&mut self, failure: &Failure, frames: &mut Frames);
}

/// Server-sent events.
#[derive(Default)]
pub(super) struct Frames(String);

impl Frames {
    pub(super) fn data(&mut self, data: impl std::fmt::Display) {
        self.0 += &format!("data: {data}\n\n");
    }

    /// An event that is named after the `type` of its data.
    pub(super) fn event(&mut self, data: &Json) {
        self.0 += &format!("event: {}\n", data["type"].as_str().unwrap_or_default());
        self.data(data);
    }
}

/// A route that runs the model. `translate` gives a request for each choice.
pub(super) fn generating<A: Answer>(translate: Translation<(Vec<Request>, A)>) -> MethodRouter<Arc<App>> {
    post(move |call: Call| generate(call, translate))
}

async fn generate<A: Answer>(call: Call, translate: Translation<(Vec<Request>, A)>) -> Result<Response> {
    let app = Arc::clone(&call.app);
    let translated = call.run(move |context, body| {
        context.model.preparer()?;
        let (is_streamed, (requests, answer)) = (body.get("stream").is_true()?, translate(context, body)?);
        let prepared: Result<Vec<_>, _> = requests.iter().map(|request| context.prepare(request)).collect();
        Ok((prepared?, answer, is_streamed))
    });
    let ((prepared, answer, is_streamed), place) = translated.await?;
    let mut replies = vec![Reply::default(); prepared.len()];
    replies.iter_mut().zip(&prepared).for_each(|(reply, ready)| reply.usage.prompt_tokens = ready.prompt_tokens());
    let progress = Progress { unfinished: replies.len(), replies, ticket: Ticket::order(&app, prepared, place) };
    if is_streamed { Ok(streamed(progress, answer)) } else { gathered(app, progress, answer).await }
}

struct Progress {
    ticket: Ticket,
    replies: Vec<Reply>,
    unfinished: usize,
}

impl Progress {
    /// Waits for an update, and adds it to its reply.
    async fn next(&mut self) -> Result<Update> {
        let cut_off = || Failure::new(StatusCode::REQUEST_TIMEOUT, "the reply was read too slowly, and was ended");
        let update = self.ticket.updates.recv().await.ok_or_else(cut_off)??;
        self.unfinished -= usize::from(matches!(update.event, Event::Done(..)));
        self.replies[update.choice].push(update.event.clone());
        Ok(update)
    }
}

async fn gathered(app: Arc<App>, mut progress: Progress, answer: impl Answer) -> Result<Response> {
    let mut logprobs = 0;
    while progress.unfinished > 0 {
        let update = progress.next().await?;
        logprobs +=
            update.tokens.iter().map(|token| token.logprob.iter().len() + token.alternatives.len()).sum::<usize>();
        if logprobs > limits::LOGPROBS {
            let excess = format!("the response would hold more than {} log-probabilities", limits::LOGPROBS);
            return Err(Failure::invalid(format!("{excess}; stream it, or ask for fewer")));
        }
        progress.replies[update.choice].tokens.extend(update.tokens);
    }
    blocking(move || counted_response(&app, answer.whole(&progress.replies).to_string())).await
}

fn streamed(progress: Progress, mut answer: impl Answer) -> Response {
    let mut opening = Frames::default();
    answer.open(&progress.replies, &mut opening);
    // hyper asks for more only as the client reads, and drops the stream when the client leaves.
    let chunks = futures_util::stream::unfold(Some((progress, answer, opening)), async |state| {
        let (mut progress, mut answer, mut frames) = state?;
        while frames.0.is_empty() && progress.unfinished > 0 {
            match timeout(limits::PING_TIME, progress.next()).await {
                Err(_) => frames.0 += ":\n\n",
                Ok(Ok(update)) => {
                    answer.update(&update, &progress.replies[update.choice], &mut frames);
                    if progress.unfinished == 0 {
                        answer.close(&progress.replies, &mut frames);
                    }
                }
                Ok(Err(failure)) => {
                    answer.fail(&failure, &mut frames);
                    progress.unfinished = 0;
                }
            }
        }
        Some((Ok::<_, Infallible>(frames.0), (progress.unfinished > 0).then(|| (progress, answer, Frames::default()))))
    });
    let headers = [(header::CONTENT_TYPE, "text/event-stream"), (header::CACHE_CONTROL, "no-cache")];
    // nginx would hold the events back.
    (headers, [("x-accel-buffering", "no")], Body::from_stream(chunks)).into_response()
}
