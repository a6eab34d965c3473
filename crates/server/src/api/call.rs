//! A POST on its way to a route's translation, which runs where it can take as long as it needs.

use std::sync::Arc;

use axum::extract::{FromRequest, Request};
use axum::routing::{MethodRouter, post};
use serde_json::{Value as Json, json};

use super::field::Field;
use super::images::Images;
use crate::app::{App, Loaded, Place};
use crate::failure::{Failure, Result};
use crate::http::body::Body;
use crate::http::guard::Caller;
use crate::http::json_response;

pub(super) struct Call {
    pub(super) app: Arc<App>,
    caller: Caller,
    body: Body,
    place: Place,
}

/// What a translation needs besides the body.
pub(super) struct Context<'a> {
    pub(super) app: &'a App,
    pub(super) model: &'a Loaded,
    pub(super) caller: Caller,
    pub(super) images: Images,
    pub(super) body_bytes: usize,
}

pub(super) type Translation<T> = fn(&Context<'_>, &Field<'_>) -> Result<T>;

impl FromRequest<Arc<App>> for Call {
    type Rejection = Failure;

    async fn from_request(mut request: Request, app: &Arc<App>) -> Result<Self> {
        let caller = request.extensions_mut().remove().ok_or_else(|| Failure::internal("a route asks for no key"))?;
        // The body comes first, so that a slow sender holds no place.
        let body = Body::read(request.into_body(), app).await?;
        Ok(Self { app: Arc::clone(app), caller, body, place: app.take_place()? })
    }
}

impl Call {
    /// Parses the body and runs `work`, on a thread of their own.
    pub(super) async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce(&Context<'_>, &Field<'_>) -> Result<T> + Send + 'static,
    ) -> Result<(T, Place)> {
        blocking(move || {
            let Self { app, caller, body, place } = self;
            let images = Images::new(app.options.image_urls);
            let context = Context { app: &app, model: app.model()?, caller, images, body_bytes: body.size() };
            Ok((work(&context, &Field::root(&body.parse()?))?, place))
        })
        .await
    }
}

pub(super) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Failure::internal)?
}

/// A route that needs no run of the model.
pub(super) fn computing(
    compute: impl Fn(&Context<'_>, &Field<'_>) -> Result<Json> + Copy + Send + Sync + 'static,
) -> MethodRouter<Arc<App>> {
    post(move |call: Call| async move {
        let outcome = call.run(move |context, body| Ok(json_response(&compute(context, body)?))).await;
        outcome.map(|(response, _)| response)
    })
}

/// A route that gives the length of a prompt, even of one that the context couldn't hold.
pub(super) fn counting(translate: Translation<brisq::Request>) -> MethodRouter<Arc<App>> {
    computing(move |context, body| {
        let tokens = match context.model.preparer()?.prepare(&translate(context, body)?) {
            Ok(prepared) => prepared.prompt_tokens(),
            Err(error) => error.overflow().ok_or(error)?.0,
        };
        Ok(json!({ "input_tokens": tokens, "object": "response.input_tokens" }))
    })
}
