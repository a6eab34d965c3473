//! Connections, and all that stands between them and the routes.

pub(crate) mod body;
pub(crate) mod guard;
mod stall;
pub(crate) mod tls;

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use axum::Router;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::future::{Either, select};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::app::App;
use crate::engine::Command;
use crate::{api, limits};
use stall::Impatient;

/// They only move bytes: whatever takes long runs on threads of its own.
const WORKERS: usize = 2;

/// Answers on `listener` until `stop` is notified and the open requests are done. Then it stops the engine.
pub(crate) fn spawn(
    listener: std::net::TcpListener,
    tls: Option<TlsAcceptor>,
    app: Arc<App>,
    stop: Arc<Notify>,
) -> io::Result<JoinHandle<()>> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(WORKERS).enable_all().build()?;
    listener.set_nonblocking(true)?;
    let listener = {
        let _context = runtime.enter();
        TcpListener::from_std(listener)?
    };
    thread::Builder::new().name("http".into()).spawn(move || {
        runtime.block_on(accept(listener, tls, &app, &stop));
        let _ = app.commands.send(Command::Stop);
        runtime.shutdown_background();
    })
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, app: &Arc<App>, stop: &Notify) {
    let (router, connections) = (api::router(app), GracefulShutdown::new());
    let mut stopped = pin!(stop.notified());
    while let Either::Right((accepted, _)) = select(stopped.as_mut(), pin!(listener.accept())).await {
        match accepted {
            Ok((stream, _)) => {
                tokio::spawn(connect(stream, tls.clone(), app.options.timeout, router.clone(), connections.watcher()));
            }
            // As a rule the process is out of files, and gets some back as connections end.
            Err(error) => {
                log::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(500)).await;
            }
        }
    }
    drop(listener);
    connections.shutdown().await;
}

async fn connect(stream: TcpStream, tls: Option<TlsAcceptor>, patience: Duration, router: Router, watcher: Watcher) {
    // Each token is sent as it comes.
    let _ = stream.set_nodelay(true);
    let stream = Impatient::new(stream, patience);
    let Some(tls) = tls else { return answer(stream, patience, router, watcher).await };
    match timeout(limits::HEADER_TIME.min(patience), tls.accept(stream)).await {
        Ok(Ok(stream)) => answer(stream, patience, router, watcher).await,
        Ok(Err(error)) => log::debug!("a TLS handshake failed: {error}"),
        Err(_) => log::debug!("a TLS handshake took too long"),
    }
}

async fn answer<S>(stream: S, patience: Duration, router: Router, watcher: Watcher)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits::HEADER_TIME.min(patience))
        .max_buf_size(limits::HEADER_BYTES)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    if let Err(error) = watcher.watch(connection).await {
        log::debug!("a connection ended early: {error}");
    }
}

pub(crate) fn json_response(json: &serde_json::Value) -> Response {
    json_text_response(json.to_string())
}

pub(crate) fn json_text_response(json: String) -> Response {
    ([(header::CONTENT_TYPE, "application/json; charset=utf-8")], json).into_response()
}
