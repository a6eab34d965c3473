//! Handling a POST: its body is read, and then parsed on a blocking thread, where that may take as long as it needs.

use std::sync::{Arc, Weak};

use axum::extract::{FromRequest, Request};
use axum::routing::{MethodRouter, post};
use brisq::Prepared;
use serde_json::json;

use super::field::Field;
use super::images::Images;
use crate::api_error::{ApiError, Result};
use crate::app::{App, ModelInfo, Place};
use crate::http::body::Body;
use crate::http::counted_response;
use crate::http::guard::KeyId;
use crate::memory::Reservation;

/// A POST whose body has arrived, and which has a place in the queue.
pub(super) struct Post {
    pub(super) app: Arc<App>,
    key_id: KeyId,
    body: Body,
    place: Place,
}

/// What a route's parser needs besides the body.
pub(super) struct Context<'a> {
    pub(super) app: &'a App,
    pub(super) model: &'a ModelInfo,
    pub(super) key_id: KeyId,
    pub(super) images: Images,
    pub(super) body_bytes: usize,
    /// Memory that the request still holds after parsing must be added to this.
    pub(super) reservation: &'a Reservation,
    /// The connection's task holds the other end, and is dropped when the client leaves.
    client: Weak<()>,
}

impl Context<'_> {
    /// Fails once the client has left, so that nothing more is done for it.
    pub(super) fn check_client(&self) -> Result<()> {
        if self.client.strong_count() == 0 { Err(ApiError::invalid("the client has left")) } else { Ok(()) }
    }

    /// Tokenizes a request and compiles its grammar, and reserves the memory for that.
    pub(super) fn prepare(&self, request: &brisq::Request) -> Result<Prepared> {
        self.check_client()?;
        let prepared = self.model.preparer()?.prepare(request)?;
        self.reservation.grow(prepared.memory_bytes())?;
        Ok(prepared)
    }
}

/// Turns a route's JSON body into a `T`.
pub(super) type Parser<T> = fn(&Context<'_>, &Field<'_>) -> Result<T>;

impl FromRequest<Arc<App>> for Post {
    type Rejection = ApiError;

    async fn from_request(mut request: Request, app: &Arc<App>) -> Result<Self> {
        let key_id = request.extensions_mut().remove().ok_or_else(|| ApiError::internal("a route asks for no key"))?;
        // The body comes first, so that a slow sender holds no place.
        let (body, reservation) = Body::read(request.into_body(), app).await?;
        Ok(Self { app: Arc::clone(app), key_id, body, place: app.take_place(reservation)? })
    }
}

impl Post {
    /// Parses the body and runs `work`, on a blocking thread.
    pub(super) async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce(&Context<'_>, &Field<'_>) -> Result<T> + Send + 'static,
    ) -> Result<(T, Place)> {
        let Self { app, key_id, body, place } = self;
        let permit = app.permit_to_parse(body.size()).await?;
        let while_connected = Arc::new(());
        let client = Arc::downgrade(&while_connected);
        blocking(move || {
            let _permit = permit;
            let context = Context {
                app: &app,
                model: app.model()?,
                key_id,
                images: Images::new(app.options.image_urls),
                body_bytes: body.size(),
                reservation: &place.reservation,
                client,
            };
            let json = body.parse(&place.reservation)?;
            context.check_client()?;
            let outcome = work(&context, &Field::root(&json))?;
            Ok((outcome, place))
        })
        .await
    }
}

pub(super) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(ApiError::internal)?
}

/// A route that needs no run of the model. `compute` gives the response's JSON.
pub(super) fn json_route(
    compute: impl Fn(&Context<'_>, &Field<'_>) -> Result<String> + Copy + Send + Sync + 'static,
) -> MethodRouter<Arc<App>> {
    post(move |posted: Post| async move {
        let respond =
            move |context: &Context<'_>, body: &Field<'_>| counted_response(context.app, compute(context, body)?);
        posted.run(respond).await.map(|(response, _place)| response)
    })
}

/// A route that counts a prompt's tokens. The prompt may be longer than the context, unless it is too huge to be read
/// to its end.
pub(super) fn token_count_route(parse: Parser<brisq::Request>) -> MethodRouter<Arc<App>> {
    json_route(move |context, body| {
        let request = parse(context, body)?;
        context.check_client()?;
        let tokens = match context.model.preparer()?.prepare(&request) {
            Ok(prepared) => prepared.prompt_tokens(),
            Err(error) if error.overflow_is_lower_bound() => return Err(error.into()),
            Err(error) => match error.overflow() {
                Some((tokens, _context)) => tokens,
                None => return Err(error.into()),
            },
        };
        Ok(json!({ "input_tokens": tokens, "object": "response.input_tokens" }).to_string())
    })
}
