//! Connections, and all that stands between them and the routes.

pub(crate) mod body;
pub(crate) mod guard;
mod stall;
pub(crate) mod tls;

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::future::{Either, select};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::app::App;
use crate::engine::Command;
use crate::failure::Result;
use crate::memory::Share;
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
    let router = api::router(app);
    let connections = GracefulShutdown::new();
    let most = limits::CONNECTIONS.saturating_add(app.options.max_queue).min(Semaphore::MAX_PERMITS);
    let permits = Arc::new(Semaphore::new(most));
    let next = async || (Arc::clone(&permits).acquire_owned().await, listener.accept().await);
    let mut stopped = pin!(stop.notified());
    while let Either::Right(((permit, accepted), _)) = select(stopped.as_mut(), pin!(next())).await {
        match accepted {
            Ok((stream, _)) => {
                let connection = Connection { app: Arc::clone(app), router: router.clone(), has_asked: Arc::default() };
                let served = connection.serve(stream, tls.clone(), connections.watcher());
                tokio::spawn(async move {
                    served.await;
                    drop(permit);
                });
            }
            // As a rule the process is out of files, and gets some back as connections end.
            Err(error) => {
                log::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(500)).await;
            }
        }
    }
    drop(listener);
    app.stop();
    connections.shutdown().await;
}

struct Connection {
    app: Arc<App>,
    router: Router,
    /// Whether the headers of its first request have come.
    has_asked: Arc<AtomicBool>,
}

impl Connection {
    /// A stop makes hyper end a connection between requests, but not one within its handshake or its first headers.
    async fn serve(self, stream: TcpStream, tls: Option<TlsAcceptor>, watcher: Watcher) {
        let answering = pin!(self.open(stream, tls, watcher));
        if let Either::Right(((), answering)) = select(answering, pin!(self.app.stopping())).await
            && self.has_asked.load(Ordering::Relaxed)
        {
            answering.await;
        }
    }

    async fn open(&self, stream: TcpStream, tls: Option<TlsAcceptor>, watcher: Watcher) {
        // Each token is sent as it comes.
        let _ = stream.set_nodelay(true);
        let stream = Impatient::new(stream, self.app.options.timeout);
        let Some(tls) = tls else { return self.answer(stream, watcher).await };
        match timeout(self.header_time(), tls.accept(stream)).await {
            Ok(Ok(stream)) => self.answer(stream, watcher).await,
            Ok(Err(error)) => log::debug!("a TLS handshake failed: {error}"),
            Err(_) => log::debug!("a TLS handshake took too long"),
        }
    }

    async fn answer(&self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, watcher: Watcher) {
        let routes = TowerToHyperService::new(self.router.clone());
        let has_asked = Arc::clone(&self.has_asked);
        let service = service_fn(move |request| {
            has_asked.store(true, Ordering::Relaxed);
            routes.call(request)
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.header_time())
            .max_header_size(limits::HEADER_BYTES)
            .max_buf_size(limits::HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        if let Err(error) = watcher.watch(connection).await {
            log::debug!("a connection ended early: {error}");
        }
    }

    fn header_time(&self) -> Duration {
        limits::HEADER_TIME.min(self.app.options.timeout)
    }
}

const JSON_TYPE: [(header::HeaderName, &str); 1] = [(header::CONTENT_TYPE, "application/json; charset=utf-8")];

/// For JSON whose size no request decides.
pub(crate) fn json_response(json: &serde_json::Value) -> Response {
    (JSON_TYPE, json.to_string()).into_response()
}

/// For JSON that may be large. Its memory counts until the client has taken all of it.
pub(crate) fn counted_response(app: &App, json: String) -> Result<Response> {
    struct Counted {
        json: String,
        _share: Share,
    }
    impl AsRef<[u8]> for Counted {
        fn as_ref(&self) -> &[u8] {
            self.json.as_bytes()
        }
    }
    let share = app.memory.share();
    share.grow(json.len())?;
    Ok((JSON_TYPE, Bytes::from_owner(Counted { json, _share: share })).into_response())
}
