//! A POST on its way to a route's translation, which runs where it can take as long as it needs.

use std::sync::{Arc, Weak};

use axum::extract::{FromRequest, Request};
use axum::routing::{MethodRouter, post};
use brisq::Prepared;
use serde_json::json;

use super::field::Field;
use super::images::Images;
use crate::app::{App, Loaded, Place};
use crate::failure::{Failure, Result};
use crate::http::body::Body;
use crate::http::counted_response;
use crate::http::guard::Caller;
use crate::memory::Share;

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
    /// What the request holds beyond its translation is added to this.
    pub(super) share: &'a Share,
    /// The connection's task holds the other end, and is dropped when the client leaves.
    client: Weak<()>,
}

impl Context<'_> {
    /// Fails once the client has left, so that nothing more is done for it.
    pub(super) fn check_client(&self) -> Result<()> {
        if self.client.strong_count() == 0 { Err(Failure::invalid("the client has left")) } else { Ok(()) }
    }

    pub(super) fn prepare(&self, request: &brisq::Request) -> Result<Prepared> {
        self.check_client()?;
        let prepared = self.model.preparer()?.prepare(request)?;
        self.share.grow(prepared.memory_bytes())?;
        Ok(prepared)
    }
}

pub(super) type Translation<T> = fn(&Context<'_>, &Field<'_>) -> Result<T>;

impl FromRequest<Arc<App>> for Call {
    type Rejection = Failure;

    async fn from_request(mut request: Request, app: &Arc<App>) -> Result<Self> {
        let caller = request.extensions_mut().remove().ok_or_else(|| Failure::internal("a route asks for no key"))?;
        // The body comes first, so that a slow sender holds no place.
        let (body, share) = Body::read(request.into_body(), app).await?;
        Ok(Self { app: Arc::clone(app), caller, body, place: app.take_place(share)? })
    }
}

impl Call {
    /// Parses the body and runs `work`, on a thread of their own.
    pub(super) async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce(&Context<'_>, &Field<'_>) -> Result<T> + Send + 'static,
    ) -> Result<(T, Place)> {
        let Self { app, caller, body, place } = self;
        let turn = app.turn_to_translate(body.size()).await?;
        let presence = Arc::new(());
        let client = Arc::downgrade(&presence);
        blocking(move || {
            let _turn = turn;
            let context = Context {
                app: &app,
                model: app.model()?,
                caller,
                images: Images::new(app.options.image_urls),
                body_bytes: body.size(),
                share: &place.share,
                client,
            };
            let json = body.parse(&place.share)?;
            context.check_client()?;
            let outcome = work(&context, &Field::root(&json))?;
            Ok((outcome, place))
        })
        .await
    }
}

pub(super) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Failure::internal)?
}

/// A route that needs no run of the model. `compute` gives the response's JSON.
pub(super) fn computing(
    compute: impl Fn(&Context<'_>, &Field<'_>) -> Result<String> + Copy + Send + Sync + 'static,
) -> MethodRouter<Arc<App>> {
    post(move |call: Call| async move {
        let outcome = call.run(move |context, body| counted_response(context.app, compute(context, body)?)).await;
        outcome.map(|(response, _)| response)
    })
}

/// A route that gives the length of a prompt, even of one that the context couldn't hold, unless it is huge.
pub(super) fn counting(translate: Translation<brisq::Request>) -> MethodRouter<Arc<App>> {
    computing(move |context, body| {
        let request = translate(context, body)?;
        context.check_client()?;
        let tokens = match context.model.preparer()?.prepare(&request) {
            Ok(prepared) => prepared.prompt_tokens(),
            Err(error) if error.overflow_is_lower_bound() => return Err(error.into()),
            Err(error) => error.overflow().ok_or(error)?.0,
        };
        Ok(json!({ "input_tokens": tokens, "object": "response.input_tokens" }).to_string())
    })
}
