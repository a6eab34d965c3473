//! The proxy variables, read as curl reads them. ureq's own reading ignores the scheme and sub-domains.

use ureq::Proxy;
use url::Url;

use crate::error::{Error, Result};

#[derive(Clone)]
pub(crate) struct Proxies {
    http: Option<String>,
    https: Option<String>,
    exceptions: String,
}

impl Proxies {
    pub(crate) fn from_vars(var: impl Fn(&str) -> Option<String>) -> Self {
        let either_case = |name: &str| var(name).or_else(|| var(&name.to_ascii_uppercase()));
        let for_scheme = |name| either_case(name).or_else(|| either_case("all_proxy"));
        Self {
            http: for_scheme("http_proxy"),
            https: for_scheme("https_proxy"),
            exceptions: either_case("no_proxy").unwrap_or_default().to_ascii_lowercase(),
        }
    }

    pub(crate) fn for_url(&self, url: &Url) -> Result<Option<Proxy>> {
        let (name, address) =
            if url.scheme() == "https" { ("HTTPS_PROXY", &self.https) } else { ("HTTP_PROXY", &self.http) };
        let problem = "(or ALL_PROXY) is not a proxy's address; write it as http://HOST:PORT";
        let address = address.as_deref().filter(|_| !self.is_exempt(url));
        address.map(|address| Proxy::new(address).map_err(|_| Error::BadSetting { name, problem })).transpose()
    }

    fn is_exempt(&self, url: &Url) -> bool {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let port = format!(":{}", url.port_or_known_default().unwrap_or_default());
        self.exceptions.split([',', ' ']).filter(|entry| !entry.is_empty()).any(|entry| {
            let domain = entry.strip_suffix(&port).unwrap_or(entry).trim_matches(['*', '.', '[', ']']);
            entry == "*" || host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_the_scheme_and_the_exceptions() {
        let proxies = Proxies::from_vars(|name| match name {
            "HTTPS_PROXY" => Some("http://secure.test:1".into()),
            "all_proxy" => Some("any.test:2".into()),
            "NO_PROXY" => Some("a.test, .B.test,c.test:8443,::1".into()),
            _ => None,
        });
        for (url, port) in [
            ("https://x.test", Some(1)),
            ("http://x.test", Some(2)),
            ("https://cdn.a.test", None),
            ("https://nota.test", Some(1)),
            ("https://b.test", None),
            ("https://c.test", Some(1)),
            ("https://c.test:8443", None),
            ("http://[::1]:5", None),
        ] {
            assert_eq!(proxies.for_url(&Url::parse(url).unwrap()).unwrap().map(|proxy| proxy.port()), port, "{url}");
        }
    }
}
