//! Who may ask: the checks of host, origin and key.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{self, AsHeaderName};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::app::App;
use crate::failure::{Dialect, Failure, Result};

/// Stands for the key that a request came with.
#[derive(Clone, Default)]
pub(crate) struct Caller(pub(crate) String);

/// The outermost layer. It keeps other sites' pages out, and words every failure.
pub(crate) async fn screen(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let (mut response, origin) = match check_host(&app, request.headers()).and(foreign_origin(&app, request.headers()))
    {
        Err(refusal) => (refusal.into_response(), None),
        Ok(Some(origin)) if method == Method::OPTIONS => (preflight(request.headers()), Some(origin)),
        Ok(origin) => (next.run(request).await, origin),
    };
    if let Some(failure) = response.extensions_mut().remove::<Failure>() {
        let allowed_methods = response.headers_mut().remove(header::ALLOW);
        response = failure.to_response(Dialect::of_path(uri.path()));
        response.headers_mut().extend(allowed_methods.map(|methods| (header::ALLOW, methods)));
    }
    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.append(header::VARY, HeaderValue::from_static("origin"));
    if let Some(origin) = origin {
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("retry-after"));
    }
    // Not the query, where some clients put their key.
    log::debug!("{method} {}: {}", uri.path(), response.status());
    app.metrics().count_response(response.status());
    response
}

/// The layer around all routes that aren't public.
pub(crate) async fn authenticate(State(app): State<Arc<App>>, mut request: Request, next: Next) -> Result<Response> {
    let caller = if app.keys.is_required() {
        let bearer = text(request.headers(), header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, key)| key);
        let mut presented = bearer.into_iter().chain(text(request.headers(), "x-api-key"));
        let refusal = "Invalid API Key; send a valid one as `Authorization: Bearer KEY` or `x-api-key: KEY`";
        let name = presented.find_map(|key| app.keys.identify(key.trim()));
        Caller(name.ok_or_else(|| Failure::new(StatusCode::UNAUTHORIZED, refusal))?)
    } else {
        Caller::default()
    };
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

/// A page can reach loopback under its own site's name, if that name is made to resolve there.
fn check_host(app: &App, headers: &HeaderMap) -> Result<()> {
    let Some(host) = text(headers, header::HOST).filter(|_| app.is_on_loopback) else { return Ok(()) };
    let name = without_port(host).to_ascii_lowercase();
    let is_local = |ip: IpAddr| ip.to_canonical().is_loopback() || ip.is_unspecified();
    let is_allowed = |allowed: &String| allowed == "*" || without_port(allowed.trim()).eq_ignore_ascii_case(&name);
    let is_ours = name == "localhost" || name.ends_with(".localhost") || name.parse().is_ok_and(is_local);
    if is_ours || app.options.allowed_hosts.iter().chain([&app.options.host]).any(is_allowed) {
        return Ok(());
    }
    let advice = "if a proxy passes that name on, start the server with --allow-host and the name";
    Err(Failure::new(StatusCode::FORBIDDEN, format!("the host {name:?} is not this server; {advice}")))
}

fn without_port(host: &str) -> &str {
    let name = match host.strip_prefix('[') {
        Some(address) => address.split(']').next(),
        None => host.split(':').next(),
    };
    name.unwrap_or_default().trim_end_matches('.')
}

/// The origin of the page that asks, if it isn't the server's own and is allowed.
fn foreign_origin(app: &App, headers: &HeaderMap) -> Result<Option<HeaderValue>> {
    let Some(value) = headers.get(header::ORIGIN) else { return Ok(None) };
    let origin = value.to_str().unwrap_or_default();
    let site = origin.strip_prefix("https://").or(origin.strip_prefix("http://"));
    // A proxy may have changed the host, but no page can set this header.
    let is_ours = text(headers, "sec-fetch-site") == Some("same-origin");
    if is_ours || site.zip(text(headers, header::HOST)).is_some_and(|(site, host)| site.eq_ignore_ascii_case(host)) {
        return Ok(None);
    }
    let is_allowed = |allowed: &str| allowed == "*" || allowed.trim_end_matches('/').eq_ignore_ascii_case(origin);
    if app.options.allowed_origins.iter().any(|allowed| is_allowed(allowed.trim())) {
        return Ok(Some(value.clone()));
    }
    let advice = "to allow them, start the server with --cors-origins and that origin";
    Err(Failure::new(StatusCode::FORBIDDEN, format!("pages from {origin:?} may not use this server; {advice}")))
}

fn preflight(asked: &HeaderMap) -> Response {
    let granted = [
        ("access-control-allow-methods", "GET, POST"),
        ("access-control-allow-private-network", "true"),
        ("access-control-max-age", "600"),
    ];
    let headers = asked.get(header::ACCESS_CONTROL_REQUEST_HEADERS);
    let headers = headers.map(|headers| [(header::ACCESS_CONTROL_ALLOW_HEADERS, headers.clone())]);
    (StatusCode::NO_CONTENT, granted, headers, ()).into_response()
}

/// A header that isn't UTF-8 counts as empty, and not as absent.
fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| std::str::from_utf8(value.as_bytes()).unwrap_or_default())
}
