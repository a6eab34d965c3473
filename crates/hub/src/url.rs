//! The little of URLs that following redirects takes.

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::Uri;

const RESERVED_IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const NEVER_IN_URL: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

/// An absolute http or https address. It has no `Display`, as it may hold a password or a signature.
#[derive(Clone)]
pub(crate) struct Url(Uri);

impl Url {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let uri: Uri = utf8_percent_encode(text, NEVER_IN_URL).to_string().parse().ok()?;
        let has_host = uri.host().is_some_and(|host| !host.is_empty());
        (has_host && matches!(uri.scheme_str(), Some("http" | "https"))).then_some(Self(uri))
    }

    pub(crate) fn uri(&self) -> &Uri {
        &self.0
    }

    pub(crate) fn is_https(&self) -> bool {
        self.0.scheme_str() == Some("https")
    }

    pub(crate) fn host(&self) -> &str {
        self.0.host().unwrap_or_default()
    }

    pub(crate) fn port(&self) -> u16 {
        self.0.port_u16().unwrap_or(if self.is_https() { 443 } else { 80 })
    }

    /// The host, with the port if one is written, for messages.
    pub(crate) fn place(&self) -> String {
        self.0.port_u16().map_or_else(|| self.host().to_owned(), |port| format!("{}:{port}", self.host()))
    }

    /// The address without password and query, for messages.
    pub(crate) fn page(&self) -> String {
        format!("{}://{}{}", self.0.scheme_str().unwrap_or_default(), self.place(), self.0.path())
    }

    pub(crate) fn has_origin_of(&self, other: &Self) -> bool {
        (self.is_https(), self.port()) == (other.is_https(), other.port())
            && self.host().eq_ignore_ascii_case(other.host())
    }

    /// Resolves the target of a `Location` or `Link` header against this address (RFC 3986, section 5.2).
    pub(crate) fn join(&self, reference: &str) -> Option<Self> {
        let reference = reference.trim().split('#').next()?;
        let (path, query) = reference.split_at(reference.find('?').unwrap_or(reference.len()));
        let scheme = self.0.scheme_str()?;
        if path.starts_with("//") {
            return Self::parse(&format!("{scheme}:{reference}"));
        }
        if path.split('/').next()?.contains(':') {
            return Self::parse(reference);
        }
        let mut segments: Vec<&str> = self.0.path().split('/').collect();
        if !path.is_empty() {
            segments.truncate(if path.starts_with('/') { 1 } else { segments.len() - 1 });
            for segment in path.strip_prefix('/').unwrap_or(path).split('/') {
                match segment {
                    "." => {}
                    ".." => segments.truncate(segments.len().max(2) - 1),
                    _ => segments.push(segment),
                }
            }
        }
        Self::parse(&format!("{scheme}://{}{}{query}", self.0.authority()?, segments.join("/")))
    }
}

pub(crate) fn encode_segment(segment: &str) -> String {
    utf8_percent_encode(segment, RESERVED_IN_SEGMENT).to_string()
}

pub(crate) fn encode_path(path: &str) -> String {
    path.split('/').map(encode_segment).collect::<Vec<_>>().join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joins_as_the_examples_of_rfc_3986() {
        let base = Url::parse("http://a/b/c/d;p?q").unwrap();
        for (reference, expected) in [
            ("g", "http://a/b/c/g"),
            ("./g", "http://a/b/c/g"),
            ("/g", "http://a/g"),
            ("//g/", "http://g/"),
            ("?y", "http://a/b/c/d;p?y"),
            ("g?y#s", "http://a/b/c/g?y"),
            ("../g", "http://a/b/g"),
            ("../../../g", "http://a/g"),
            ("g?y/../x", "http://a/b/c/g?y/../x"),
        ] {
            assert_eq!(base.join(reference).unwrap().uri().to_string(), expected);
        }
        assert!(base.join("file:///g").is_none());
    }

    #[test]
    fn an_origin_is_scheme_host_and_port() {
        let hub = Url::parse("https://a.test").unwrap();
        let same = |text| Url::parse(text).unwrap().has_origin_of(&hub);
        assert!(same("https://A.test:443/x"));
        for other in ["http://a.test:443", "https://a.test:444", "https://cdn.a.test", "https://a.test@b.test"] {
            assert!(!same(other), "{other}");
        }
    }
}
