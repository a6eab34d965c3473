//! One GET request with its redirects. This is the only place that sends the token.

use std::cell::Cell;
use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use ureq::http::{HeaderValue, Response, header};
use ureq::{Agent, Body};
use url::{Position, Url};

use crate::error::{Error, Result};
use crate::hub::Hub;
use crate::retry::Failure;
use crate::token::Token;

const MAX_REDIRECTS: usize = 10;

pub(crate) struct Client<'a> {
    hub: &'a Hub,
    agent: Agent,
    endpoint: Url,
    authorization: Option<HeaderValue>,
    /// Whether the hub has refused the token, which is then left out.
    is_token_refused: Cell<bool>,
}

/// A response that is no redirect, and where it came from.
pub(crate) struct Answer {
    pub(crate) url: Url,
    pub(crate) response: Response<Body>,
}

impl Answer {
    pub(crate) fn status(&self) -> u16 {
        self.response.status().as_u16()
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        std::str::from_utf8(self.response.headers().get(name)?.as_bytes()).ok().map(str::trim)
    }
}

impl<'a> Client<'a> {
    pub(crate) fn new(hub: &'a Hub) -> Result<Self> {
        let endpoint = hub_url(hub, "")?;
        let timeout = Some(hub.timeout);
        // Only each step is limited, so a stall ends a download and its length doesn't.
        let config = Agent::config_builder()
            .timeout_resolve(timeout)
            .timeout_connect(timeout)
            .timeout_recv_response(timeout)
            .timeout_per_read(timeout)
            .timeout_per_write(timeout)
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .user_agent(concat!("brisq/", env!("CARGO_PKG_VERSION")))
            .tls_config(hub.tls_config());
        let authorization = hub.token.as_ref().map(Token::header).transpose()?;
        Ok(Self { hub, agent: config.build().new_agent(), endpoint, authorization, is_token_refused: Cell::new(false) })
    }

    pub(crate) fn is_hub(&self, url: &Url) -> bool {
        url.origin() == self.endpoint.origin()
    }

    pub(crate) fn refused_token(&self) -> Option<&Token> {
        self.hub.token.as_ref().filter(|_| self.is_token_refused.get())
    }

    /// Requests `url` from byte `offset` on. `what` names it in errors.
    pub(crate) fn get(&self, url: Url, offset: u64, what: &str) -> Result<Answer, Failure> {
        let token = self.hub.token.as_ref().filter(|_| self.is_hub(&url) && !self.is_token_refused.get());
        let Some(token) = token else { return self.send(url, None, offset, what) };
        let answer = self.send(url.clone(), self.authorization.as_ref(), offset, what)?;
        if answer.status() != 401 || !self.is_hub(&answer.url) {
            return Ok(answer);
        }
        // The hub answers an expired token so even for a public repository, which needs no token.
        self.is_token_refused.set(true);
        let answer = self.send(url, None, offset, what)?;
        if answer.response.status().is_success() {
            let host = host_of(&self.endpoint);
            log::warn!("{host} refuses {}, which may have expired; going on without it", token.origin);
        }
        Ok(answer)
    }

    fn send(
        &self,
        mut url: Url,
        mut authorization: Option<&HeaderValue>,
        offset: u64,
        what: &str,
    ) -> Result<Answer, Failure> {
        for _ in 0..=MAX_REDIRECTS {
            // Once another origin has had a say in the address, the token stays away even from the hub.
            authorization = authorization.filter(|_| self.is_hub(&url));
            let mut request = self.agent.get(url.as_str()).header(header::ACCEPT_ENCODING, "identity");
            if let Some(authorization) = authorization {
                request = request.header(header::AUTHORIZATION, authorization);
            } else if let Some(credentials) = basic_authorization(&url) {
                request = request.header(header::AUTHORIZATION, credentials);
            }
            if offset > 0 {
                request = request.header(header::RANGE, format!("bytes={offset}-"));
            }
            let request = request.config().proxy(self.hub.proxies.for_url(&url)?).build();
            let response = request.call().map_err(|error| transport_failure(what, &url, error))?;
            let answer = Answer { url, response };
            if !matches!(answer.status(), 301 | 302 | 303 | 307 | 308) {
                return Ok(answer);
            }
            url = follow(&answer.url, answer.header("location").unwrap_or_default(), what)?;
        }
        Err(bad_answer(what, &url, format!("more than {MAX_REDIRECTS} redirects")).into())
    }
}

/// The address of `path` on the hub.
pub(crate) fn hub_url(hub: &Hub, path: &str) -> Result<Url> {
    let problem = "is not an http or https address; write it as https://HOST";
    Url::parse(&format!("{}/{path}", hub.endpoint.trim_end_matches('/')))
        .ok()
        .filter(is_web_address)
        .ok_or(Error::BadSetting { name: hub.endpoint_variable, problem })
}

/// Resolves an address that the server at `from` points to.
pub(crate) fn follow(from: &Url, reference: &str, what: &str) -> Result<Url> {
    match from.join(reference).ok().filter(is_web_address) {
        Some(to) if from.scheme() == "https" && to.scheme() == "http" => {
            Err(bad_answer(what, from, "it leads from https to http"))
        }
        Some(to) if !reference.is_empty() => Ok(to),
        _ => Err(bad_answer(what, from, "it leads to no valid address")),
    }
}

/// The header for the user name and password in an address. Parsing escapes characters such as `=` in them, and ureq
/// would send the escapes.
fn basic_authorization(url: &Url) -> Option<String> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let escaped = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let credentials: Vec<u8> = percent_decode_str(&escaped).collect();
    Some(format!("Basic {}", BASE64_STANDARD.encode(credentials)))
}

pub(crate) fn is_web_address(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

/// The host and any port, for messages. A whole address is never shown: it may hold a password or a signature.
pub(crate) fn host_of(url: &Url) -> String {
    url[Position::BeforeHost..Position::AfterPort].to_owned()
}

/// The address without its password and its query, for messages.
pub(crate) fn page_of(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath])
}

pub(crate) fn bad_answer(what: &str, url: &Url, problem: impl Into<String>) -> Error {
    Error::BadAnswer { what: what.to_owned(), host: host_of(url), problem: problem.into() }
}

pub(crate) fn network_error(what: &str, url: &Url, cause: impl Into<String>) -> Error {
    Error::Network { what: what.to_owned(), host: host_of(url), cause: cause.into(), cached: Vec::new() }
}

pub(crate) fn transport_failure(what: &str, url: &Url, error: ureq::Error) -> Failure {
    let tls_error = match &error {
        ureq::Error::Rustls(error) => Some(error),
        ureq::Error::Io(error) => error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()),
        _ => None,
    };
    if let Some(error @ rustls::Error::InvalidCertificate(_)) = tls_error {
        let cause = format!("{error} (behind a proxy that inspects traffic, set SSL_CERT_FILE to its certificate)");
        return Failure::Final(network_error(what, url, cause));
    }
    let cause = match error {
        ureq::Error::Timeout(_) => "the connection stalled (HF_HUB_DOWNLOAD_TIMEOUT sets how long to wait)".to_owned(),
        ureq::Error::Io(error) if error.kind() == io::ErrorKind::UnexpectedEof => "the connection broke off".to_owned(),
        ureq::Error::Io(error) => error.to_string(),
        ureq::Error::BadUri(_) => "the address is not valid".to_owned(),
        other => other.to_string(),
    };
    Failure::Connection(network_error(what, url, cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_stays_on_the_web_and_never_leaves_https() {
        let from = Url::parse("https://a.test/b/c").unwrap();
        assert_eq!(follow(&from, "../d?e=%2F", "it").unwrap().as_str(), "https://a.test/d?e=%2F");
        for refused in ["", "file:///d", "http://a.test/d"] {
            assert!(follow(&from, refused, "it").is_err(), "{refused}");
        }
    }

    #[test]
    fn messages_show_no_password_and_no_query() {
        let url = Url::parse("https://user:secret@a.test:8443/b?signature=c").unwrap();
        assert_eq!(host_of(&url), "a.test:8443");
        assert_eq!(page_of(&url), "https://a.test:8443/b");
    }
}
