//! Tokens, redirects, proxies, refusals, and answers that no hub should give.

use std::fs;

use brisq_hub::Error;

use crate::mock::{FIRST, Mock, Reply, Request, content, failure, fetch, sha256};

const TOKEN: &str = "hf_secret";

fn has_token(request: &Request) -> bool {
    request.headers.get("authorization").is_some_and(|value| value == "Bearer hf_secret")
}

#[test]
fn the_token_follows_redirects_only_within_the_hub() {
    let mock = Mock::new(&["m.gguf"]);
    let storage = Mock::new(&[]);
    let to_storage = format!("{}/signed", storage.address);
    let back = format!("{}/back", mock.address);
    storage.intercept(move |_, _| Reply::status(302).with("Location", &back));
    mock.intercept(move |request, reply| match request.target.as_str() {
        _ if request.is_download() => Reply::status(307).with("Location", "/cache/a/b?etag=1"),
        "/cache/a/b?etag=1" => Reply::status(301).with("Location", "../c"),
        "/cache/c" => Reply::status(302).with("Location", &to_storage),
        "/back" => Reply { cut: Some(600), ..Reply::ranged(request, &content("m.gguf")) },
        _ => reply,
    });
    let path = fetch(&mock.hub_with(&[("HF_TOKEN", TOKEN)]), "o/r").unwrap();
    assert_eq!(fs::read(path).unwrap(), content("m.gguf"));
    for request in mock.requests() {
        assert_eq!(has_token(&request), request.target != "/back", "{request:?}");
    }
    let seen: Vec<_> =
        storage.requests().iter().map(|r| (r.headers.contains_key("authorization"), r.offset())).collect();
    assert_eq!(seen, [(false, None), (false, Some(600))]);
}

#[test]
fn a_password_in_the_hubs_address_is_sent_as_it_is_meant() {
    let mock = Mock::new(&["m.gguf"]);
    let endpoint = mock.address.replace("://", "://me:a=b;c%40d@");
    fetch(&mock.hub_with(&[("HF_ENDPOINT", &endpoint)]), "o/r").unwrap();
    for request in mock.requests() {
        // This is `me:a=b;c@d` in Base64.
        assert_eq!(request.headers["authorization"], "Basic bWU6YT1iO2NAZA==");
    }
}

#[test]
fn the_token_stays_away_from_a_next_page_elsewhere() {
    let mock = Mock::new(&["m.gguf"]);
    let other = Mock::new(&[]);
    other.intercept(|_, _| Reply::ok("[]"));
    let link = format!("</first>; rel=\"first\", <{}/page>; rel=next", other.address);
    mock.intercept(move |_, reply| reply.with("Link", &link));
    fetch(&mock.hub().with_token(TOKEN), "o/r").unwrap();
    assert_eq!(other.requests().iter().map(has_token).collect::<Vec<_>>(), [false]);
}

#[test]
fn a_gated_repository_says_what_to_do_and_opens_with_the_token_file() {
    let mock = Mock::new(&["m.gguf"]);
    mock.intercept_downloads(|request, reply| {
        let echo = format!("{:?}", request.headers);
        let refusal = Reply { body: echo.clone().into(), ..Reply::status(403) }.with("X-Error-Message", &echo);
        if has_token(request) { reply } else { refusal.with("X-Error-Code", "GatedRepo") }
    });
    let expected = format!("o/r is gated; ask for access at {}/o/r, and set HF_TOKEN", mock.address);
    assert!(failure(&mock.hub(), "o/r").starts_with(&expected));
    for wrong in ["hf_wrong", "hf_wrong\nline"] {
        let hub = mock.hub().with_token(wrong);
        let error = fetch(&hub, "o/r").unwrap_err();
        assert!(error.to_string().contains("HF_TOKEN") && !format!("{error} {error:?} {hub:?}").contains("hf_wrong"));
    }
    fs::write(mock.home.path().join("token"), format!("\u{feff}{TOKEN}\r\n")).unwrap();
    fetch(&mock.hub(), "o/r").unwrap();
}

#[test]
fn an_unknown_repository_is_not_retried_and_leaves_no_trace() {
    let mock = Mock::new(&["m.gguf"]);
    assert!(failure(&mock.hub(), "o/typo").starts_with("o/typo was not found"));
    assert_eq!(mock.requests().len(), 1);
    assert_eq!(fs::read_dir(mock.home.path()).unwrap().count(), 0);
}

#[test]
fn names_from_the_server_cannot_leave_the_cache() {
    let mock = Mock::new(&["../../../../x-Q4_K_M.gguf", "..\\x-Q4_K_M.gguf"]);
    assert!(matches!(fetch(&mock.hub(), "o/r"), Err(Error::NoMatch { .. })));

    let hash = sha256(&content("m.gguf"));
    for (proper, replacement, expected) in [
        (FIRST.to_owned(), "../../../x".to_owned(), "a malformed commit id"),
        (hash.clone(), "../../../x".to_owned(), "a malformed hash"),
        (hash, "*".repeat(64), "is gated"),
        ("{".to_owned(), "<html>".to_owned(), "login page"),
    ] {
        let mock = Mock::new(&["m.gguf"]);
        mock.intercept(move |_, reply| {
            Reply::ok(String::from_utf8(reply.body).unwrap().replace(&proper, &replacement))
        });
        assert!(failure(&mock.hub(), "o/r").contains(expected), "{expected}");
        assert_eq!(fs::read_dir(mock.home.path()).unwrap().count(), 0);
    }
}

#[test]
fn odd_file_names_are_escaped() {
    let mock = Mock::new(&["a b/#%41é+.gguf"]);
    assert_eq!(fs::read(fetch(&mock.hub(), "o/r").unwrap()).unwrap(), content("a b/#%41é+.gguf"));
}

#[test]
fn endless_redirects_and_pages_end() {
    let mock = Mock::new(&["m.gguf"]);
    mock.intercept(|_, _| Reply::status(302).with("Location", "/again"));
    assert!(failure(&mock.hub(), "o/r").contains("more than 10 redirects"));
    mock.intercept(|request, reply| reply.with("Link", &format!("<{}>; rel=\"next\"", request.target)));
    assert!(failure(&mock.hub(), "o/r").contains("1000 pages"));
}

#[test]
fn a_proxy_is_used_unless_the_host_is_exempt() {
    let mock = Mock::new(&["direct.gguf"]);
    let proxy = Mock::new(&["proxied.gguf"]);
    let through = mock.hub_with(&[("http_proxy", &proxy.address)]).with_cache_dir(proxy.home.path());
    assert!(fetch(&through, "o/r").unwrap().ends_with("proxied.gguf"));
    let exempt = mock.hub_with(&[("http_proxy", &proxy.address), ("NO_PROXY", "localhost, 127.0.0.1")]);
    assert!(fetch(&exempt, "o/r").unwrap().ends_with("direct.gguf"));
}

#[test]
fn an_expired_token_costs_no_public_model_and_is_named_for_a_private_one() {
    let mock = Mock::new(&["m.gguf"]);
    let file = mock.home.path().join("token");
    fs::write(&file, TOKEN).unwrap();
    mock.intercept(|request, reply| if has_token(request) { Reply::status(401) } else { reply });
    assert_eq!(fs::read(fetch(&mock.hub(), "o/r").unwrap()).unwrap(), content("m.gguf"));
    assert_eq!(mock.requests().into_iter().filter(has_token).count(), 1);

    let message = failure(&mock.hub(), "o/private");
    assert!(message.contains(file.to_str().unwrap()) && message.contains("expired"), "{message}");
    assert!(!message.contains(TOKEN) && !message.contains("spelling"), "{message}");
}
