//! Keys, hosts and origins.

use brisq_server::Server;

use crate::support::*;

#[test]
fn every_route_but_health_needs_a_key() {
    let server = start_with(|options, _| options.api_keys = vec!["one,two".into()]);
    for line in
        ["GET /props", "GET /metrics", "GET /v1/models", "POST /completion", "POST /v1/messages", "GET /nowhere"]
    {
        for headers in [&[][..], &["Authorization: Bearer on"], &["Authorization: Basic one"], &["x-api-key: "]] {
            assert_eq!(ask(server.address, line, headers, b"").error(401)["type"], "authentication_error");
        }
    }
    for headers in
        [&["Authorization: bearer  one"][..], &["x-api-key: two"], &["Authorization: Bearer x", "x-api-key: one"]]
    {
        ask(server.address, "GET /props", headers, b"").json();
    }
}

#[test]
fn a_prefix_is_reused_only_under_its_own_key() {
    let server = start_with(|options, _| options.api_keys = vec!["one,two".into()]);
    let cached = |key| {
        let response = ask(server.address, "POST /completion", &[key], br#"{"prompt": [5, 6, 7], "n_predict": 1}"#);
        response.json()["timings"]["cache_n"].as_u64().unwrap()
    };
    assert_eq!(["x-api-key: one", "x-api-key: two", "Authorization: Bearer one"].map(cached), [0, 0, 2]);
}

#[test]
fn a_prefix_on_disk_is_reused_after_a_restart_under_its_own_key() {
    let folder = tempfile::tempdir().unwrap();
    let cached = |key| {
        let server = start_with(|options, loading| {
            options.api_keys = vec!["one,two".into()];
            loading.cache_dir = Some(folder.path().into());
        });
        let body = serde_json::json!({ "prompt": vec![5; 70], "n_predict": 1 }).to_string();
        ask(server.address, "POST /completion", &[key], body.as_bytes()).json()["timings"]["cache_n"].as_u64().unwrap()
    };
    assert_eq!(["x-api-key: one", "x-api-key: two", "x-api-key: one"].map(cached), [0, 0, 64]);
}

#[test]
fn a_key_that_is_taken_out_of_its_file_stops_working_at_once() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "one\ntwo").unwrap();
    let server = start_with(|options, _| options.api_key_files = vec![file.path().into()]);
    let statuses =
        || ["x-api-key: one", "x-api-key: two"].map(|key| ask(server.address, "GET /props", &[key], b"").status);
    assert_eq!(statuses(), [200, 200]);
    for (text, expected) in [("#one\ntwo", [401, 200]), ("#one\n#two", [401, 401]), ("one", [200, 401])] {
        std::fs::write(&file, text).unwrap();
        assert_eq!(statuses(), expected);
        assert_eq!(server.get("/props").status, 401);
    }
}

#[test]
fn the_pages_own_files_need_no_key_and_can_be_turned_off() {
    for (page, status) in [(true, 200), (false, 401)] {
        let server = start_with(|options, _| (options.api_keys, options.page) = (vec!["one".into()], page));
        let statuses = ["/", "/page/main.js", "/page/other.js", "/page/../props"].map(|path| server.get(path).status);
        assert_eq!(statuses, [status, status, 401, 401]);
    }
}

#[test]
fn on_loopback_only_its_own_names_and_allowed_ones_are_answered() {
    let server = start_with(|options, _| options.allowed_hosts = vec!["llm.test".into()]);
    let status = |host: &str| ask(server.address, "GET /props", &[&format!("Host: {host}")], b"").status;
    assert_eq!(["localhost:1", "LOCALHOST.", "[::1]:80", "127.0.0.9", "LLM.test:443"].map(status), [200; 5]);
    assert_eq!(["other.test", "localhost.other.test", "127.0.0.1.other.test", ""].map(status), [403; 4]);
}

#[test]
fn only_allowed_pages_may_call() {
    let server = start_with(|options, _| {
        (options.allowed_origins, options.api_keys) = (vec!["https://app.test/".into()], vec!["one".into()]);
    });
    let from = |line, origin: &str| {
        let headers = [&format!("Origin: {origin}"), "x-api-key: one", "Access-Control-Request-Headers: x-api-key"];
        ask(server.address, line, &headers, b"{}")
    };
    for origin in ["https://other.test", "https://app.test.other.test", "http://app.test", "null", "http://localhost:1"]
    {
        for refused in [from("POST /tokenize", origin), from("OPTIONS /tokenize", origin)] {
            assert!(refused.status == 403 && !refused.head.contains("access-control"), "{refused:?}");
        }
    }
    from("POST /tokenize", &format!("http://{}", server.address)).json();
    let (preflight, call) = (from("OPTIONS /tokenize", "https://app.test"), from("POST /tokenize", "https://app.test"));
    assert!(preflight.status == 204 && preflight.head.contains("access-control-allow-headers: x-api-key"));
    assert!(call.status == 200 && call.head.contains("access-control-allow-origin: https://app.test"));
}

#[test]
fn a_server_without_its_model_is_unavailable_and_holds_its_port() {
    let server = Server::start(options()).unwrap();
    assert_eq!(ask(server.address(), "GET /health", &[], b"").error(503)["type"], "unavailable_error");
    ask(server.address(), "POST /completion", &[], b"{}").error(503);
    let mut second = options();
    second.port = server.address().port();
    assert!(Server::start(second).unwrap_err().to_string().contains("--port"));
}
