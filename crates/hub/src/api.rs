//! The hub's requests (a revision's commit, a commit's files, a file's bytes) and what their statuses mean.

use std::collections::BTreeMap;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use crate::error::{Error, Result};
use crate::http::{self, Answer, Client, bad_answer, host_of, hub_url, network_error, page_of, transport_failure};
use crate::hub::Hub;
use crate::listing::{Commit, Entry, Listing};
use crate::progress::Reporter;
use crate::retry::{Failure, Retries};

const MAX_JSON_BYTES: u64 = 32 << 20;
const MAX_PAGES: usize = 1000;
const MAX_FILES: usize = 100_000;
/// Names are escaped as Python's client escapes them, which is more than a URL needs.
const ESCAPED_IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED_IN_SEGMENT.remove(b'/');

pub(crate) struct Api<'a> {
    hub: &'a Hub,
    client: Client<'a>,
    repo: &'a str,
}

#[derive(Deserialize)]
struct RevisionInfo {
    sha: String,
}

#[derive(Deserialize)]
struct Refs {
    branches: Vec<Branch>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Branch {
    name: String,
    target_commit: String,
}

#[derive(Deserialize)]
struct TreeItem {
    r#type: String,
    path: String,
    #[serde(default)]
    oid: String,
    #[serde(default)]
    size: u64,
    lfs: Option<LfsInfo>,
    #[serde(rename = "xetHash")]
    xet_hash: Option<String>,
}

#[derive(Deserialize)]
struct LfsInfo {
    oid: String,
    size: Option<u64>,
}

impl<'a> Api<'a> {
    pub(crate) fn new(hub: &'a Hub, repo: &'a str) -> Result<Self> {
        Ok(Self { hub, client: Client::new(hub)?, repo })
    }

    pub(crate) fn retries(&self) -> Retries {
        Retries::new(self.hub.retries)
    }

    pub(crate) fn describe(&self, path: &str) -> String {
        format!("{path} of {}", self.repo)
    }

    /// The commit that a branch or tag points to now.
    pub(crate) fn commit(&self, revision: &str, retries: u32, reporter: &mut Reporter<'_>) -> Result<Commit> {
        let segment = utf8_percent_encode(revision, ESCAPED_IN_SEGMENT);
        let url = hub_url(self.hub, &format!("api/models/{}/revision/{segment}", self.repo))?;
        let what =
            if revision == "main" { self.repo.to_owned() } else { self.describe(&format!("revision {revision}")) };
        let mut retries = Retries::new(retries);
        let mut has_failed_to_connect = false;
        loop {
            match self.json::<RevisionInfo>(&url, &what) {
                Ok((info, _)) => {
                    return Commit::parse(&info.sha).ok_or_else(|| bad_answer(&what, &url, "a malformed commit id"));
                }
                Err(Failure::Final(error @ Error::NotFound { status: 404, .. })) => {
                    return self.branch_head(revision).ok_or(error);
                }
                // This is the first request: with no network at all, the user should hear so at once.
                Err(Failure::Connection(error)) if has_failed_to_connect => return Err(error),
                Err(failure) => {
                    has_failed_to_connect |= matches!(failure, Failure::Connection(_));
                    retries.absorb(failure, reporter)?;
                }
            }
        }
    }

    /// Asks for a branch's commit as llama.cpp does, since a mirror that was made for it may answer nothing else.
    fn branch_head(&self, name: &str) -> Option<Commit> {
        let url = hub_url(self.hub, &format!("api/models/{}/refs", self.repo)).ok()?;
        let (refs, _) = self.json::<Refs>(&url, self.repo).ok()?;
        Commit::parse(&refs.branches.iter().find(|branch| branch.name == name)?.target_commit)
    }

    pub(crate) fn listing(&self, commit: &Commit, reporter: &mut Reporter<'_>) -> Result<Listing> {
        let what = self.describe("the list of files");
        let mut url = hub_url(self.hub, &format!("api/models/{}/tree/{}?recursive=true", self.repo, commit.as_str()))?;
        let mut files = BTreeMap::new();
        for _ in 0..MAX_PAGES {
            let mut retries = self.retries();
            let (items, answer) = loop {
                match self.json::<Vec<TreeItem>>(&url, &what) {
                    Ok(page) => break page,
                    Err(failure) => retries.absorb(failure, reporter)?,
                }
            };
            for item in items.into_iter().filter(|item| item.r#type == "file") {
                // The hub lists a gated repository to anyone, but with asterisks for its hashes.
                if item.lfs.as_ref().is_some_and(|lfs| lfs.oid.starts_with('*')) {
                    return Err(self.gated()?);
                }
                let lfs_size = item.lfs.as_ref().map(|lfs| lfs.size.unwrap_or(item.size));
                let size = lfs_size.unwrap_or(item.size);
                let lfs_sha256 = item.lfs.map(|lfs| lfs.oid);
                files.insert(
                    item.path,
                    Entry { size, blob_id: item.oid, lfs_sha256, lfs_size, xet_hash: item.xet_hash },
                );
            }
            match next_page(&answer) {
                _ if files.len() > MAX_FILES => break,
                Some(next) => url = http::follow(&answer.url, next, &what)?,
                None => return Listing::new(files).ok_or_else(|| bad_answer(&what, &url, "a malformed hash")),
            }
        }
        Err(bad_answer(&what, &url, format!("more than {MAX_FILES} files or {MAX_PAGES} pages")))
    }

    /// Requests a file from `offset` on. The answer's status is 200, 206, or 416 if the server refuses the offset.
    pub(crate) fn file(&self, commit: &Commit, path: &str, offset: u64) -> Result<Answer, Failure> {
        let what = self.describe(path);
        let path = utf8_percent_encode(path, ESCAPED_IN_PATH);
        let url = hub_url(self.hub, &format!("{}/resolve/{}/{path}", self.repo, commit.as_str()))?;
        let answer = self.client.get(url, offset, &what)?;
        match answer.status() {
            200 | 206 => Ok(answer),
            416 if offset > 0 => Ok(answer),
            _ => Err(self.refusal(&answer, &what)?),
        }
    }

    fn json<T: DeserializeOwned>(&self, url: &Url, what: &str) -> Result<(T, Answer), Failure> {
        let mut answer = self.client.get(url.clone(), 0, what)?;
        if answer.status() != 200 {
            return Err(self.refusal(&answer, what)?);
        }
        let body = answer.response.body_mut().with_config().limit(MAX_JSON_BYTES).read_to_vec();
        let body = body.map_err(|error| match error {
            ureq::Error::BodyExceedsLimit(_) => bad_answer(what, &answer.url, "it is too long").into(),
            error => transport_failure(what, &answer.url, error),
        })?;
        match serde_json::from_slice(&body) {
            Ok(value) => Ok((value, answer)),
            Err(_) => Err(bad_answer(what, &answer.url, "it is not a hub's JSON (a network's login page?)").into()),
        }
    }

    /// The server's own words are left out, as they may quote the request's headers.
    fn refusal(&self, answer: &Answer, what: &str) -> Result<Failure> {
        let status = answer.status();
        let host = host_of(&answer.url);
        let pause = requested_pause(answer);
        if let (401 | 403, Some(error)) = (status, self.token_refusal(what))
            && self.client.is_hub(&answer.url)
        {
            return Ok(error.into());
        }
        Ok(match status {
            401 | 403 if answer.header("x-error-code") == Some("GatedRepo") => self.gated()?.into(),
            401 | 403 | 404 | 410 if self.client.is_hub(&answer.url) => {
                Error::NotFound { what: what.to_owned(), host, status }.into()
            }
            429 => {
                let wait_seconds = pause.map_or(60, |pause| pause.as_secs().max(1));
                Failure::Busy(Error::RateLimited { what: what.to_owned(), host, wait_seconds }, pause)
            }
            408 | 500..=599 => Failure::Busy(network_error(what, &answer.url, format!("HTTP {status}")), pause),
            _ => bad_answer(what, &answer.url, format!("HTTP {status}")).into(),
        })
    }

    /// The error to give for a lack of access, if the cause is that the token was refused.
    fn token_refusal(&self, what: &str) -> Option<Error> {
        let origin = self.client.refused_token()?.origin.clone();
        let host = host_of(&hub_url(self.hub, "").ok()?);
        Some(Error::TokenRefused { what: what.to_owned(), host, origin })
    }

    fn gated(&self) -> Result<Error> {
        if let Some(error) = self.token_refusal(self.repo) {
            return Ok(error);
        }
        let page = page_of(&hub_url(self.hub, self.repo)?);
        Ok(Error::Gated { repo: self.repo.to_owned(), page, has_token: self.hub.token.is_some() })
    }
}

/// The seconds in `Retry-After`, or in the hub's `RateLimit: "api";r=0;t=SECONDS`.
fn requested_pause(answer: &Answer) -> Option<Duration> {
    let until_reset = || answer.header("ratelimit")?.split(';').find_map(|part| part.trim().strip_prefix("t="));
    let is_limited = answer.status() == 429;
    let seconds = answer.header("retry-after").or_else(|| until_reset().filter(|_| is_limited))?;
    seconds.parse().ok().map(Duration::from_secs)
}

/// The target of `Link: <TARGET>; rel="next"`.
fn next_page(answer: &Answer) -> Option<&str> {
    let headers = answer.response.headers().get_all("link").into_iter().filter_map(|value| value.to_str().ok());
    headers.flat_map(|links| links.split('<')).filter_map(|link| link.split_once('>')).find_map(
        |(target, parameters)| {
            let mut relations =
                parameters.split([';', ',']).filter_map(|parameter| parameter.trim().strip_prefix("rel="));
            relations.any(|relation| relation.trim_matches('"') == "next").then_some(target)
        },
    )
}
