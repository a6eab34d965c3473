//! `brisq serve`: its flags, its variables and its failures to start. `ci/check_server.py` has TLS and signals.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::Value as Json;

use crate::support::*;

#[test]
fn variables_stand_in_for_the_flags_that_are_not_given() {
    let mut serve = brisq(r"serve --port 0 -np 3 -r \n --jinja --metrics -fa on --cache-reuse 0").command;
    for setting in "MODEL=llama N_PARALLEL=9 CTX_SIZE=128 ALIAS=a,b THREADS= CACHE_PROMPT=0 UNKNOWN=x".split(' ') {
        let (name, value) = setting.split_once('=').unwrap();
        serve.env(format!("LLAMA_ARG_{name}"), value);
    }
    let mut server = serve.env("LLAMA_API_KEY", "k").spawn().unwrap();
    let mut notices = BufReader::new(server.stderr.take().unwrap()).lines().map(Result::unwrap);
    let notices = [notices.next().unwrap(), notices.next().unwrap()];
    let ask = |line: &str, key: &str| {
        let body = r#"{"prompt": "one two", "n_predict": 1}"#;
        let mut response = String::new();
        while response.is_empty() || response.starts_with("HTTP/1.0 503") {
            let mut stream = TcpStream::connect(notices[1].strip_prefix("listening on http://")?).ok()?;
            let request =
                format!("{line} HTTP/1.0\r\nx-api-key: {key}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
            response.clear();
            stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_string(&mut response)).ok()?;
        }
        serde_json::from_str::<Json>(response.split_once("\r\n\r\n")?.1).ok()
    };
    let asked = [("GET /props", "x"), ("GET /props", "k"), ("POST /completion", "k"), ("POST /completion", "k")];
    let [refused, props, _, again] = asked.map(|(line, key)| ask(line, key).unwrap_or_default());
    server.kill().and_then(|()| server.wait()).unwrap();

    assert!(notices[0].contains("LLAMA_ARG_UNKNOWN is ignored") && refused["error"]["code"] == 401, "{notices:?}");
    assert!(props["total_slots"] == 3 && props["model_alias"] == "a", "{props}");
    assert!(props["default_generation_settings"]["n_ctx"] == 128 && again["timings"]["cache_n"] == 0, "{again}");
    assert_eq!(props["default_generation_settings"]["params"]["stop"][0], "\n");
}

#[test]
fn the_help_shows_no_key() {
    let mut help = brisq("serve --help");
    help.command.env("LLAMA_API_KEY", "sesame");
    let text = help.prints();
    assert!(text.contains("LLAMA_API_KEY") && !text.contains("sesame"));
}

#[test]
fn a_server_that_would_be_open_or_unsafe_doesnt_start() {
    let folder = tempfile::tempdir().unwrap();
    let comments = written(folder.path(), "comments", "# none\n");
    let serve = || brisq("serve -m llama --port 0");
    serve().with("--api-key-file", &comments).fails(1, &["comments", "no API key"]);
    serve().with("--ssl-cert-file", &comments).with("--ssl-key-file", &comments).fails(1, &["no PEM certificate"]);
    serve().with("--ssl-cert-file", &comments).fails(2, &["--ssl-key-file"]);
    serve().with("--cors-origins", "example.com").fails(2, &["an origin is"]);
    serve().with("--pooling", "mean").fails(1, &["--embeddings"]);
    let mut empty = serve();
    empty.command.env("LLAMA_API_KEY", "");
    empty.fails(1, &["key"]);
}

#[test]
fn a_context_beyond_the_trained_one_gets_a_warning() {
    let mut server = brisq("serve -m llama --port 0 -c 600").command.spawn().unwrap();
    let notice = BufReader::new(server.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    server.kill().and_then(|()| server.wait()).unwrap();
    assert!(notice.contains("trained for 512 tokens"), "{notice}");
}

#[cfg(unix)]
#[test]
fn a_changed_key_file_counts_while_connections_hold_every_descriptor() {
    use std::process::{Command, Stdio};

    let folder = tempfile::tempdir().unwrap();
    let keys = written(folder.path(), "keys", "one\n");
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"ulimit -n 40 && exec "$@""#, "sh", env!("CARGO_BIN_EXE_brisq")]);
    shell.args("serve -m llama --port 0 --device cpu --api-key-file".split(' ')).arg(&keys);
    let mut server = shell.current_dir(models()).stderr(Stdio::piped()).spawn().unwrap();
    let mut notices = BufReader::new(server.stderr.take().unwrap()).lines().map(Result::unwrap);
    let address = notices.find_map(|line| Some(line.strip_prefix("listening on http://")?.to_owned())).unwrap();
    let connections = Vec::from_iter((0..60).map(|_| TcpStream::connect(&address).unwrap()));
    assert!(notices.any(|line| line.contains("cannot accept")));

    std::fs::write(&keys, "two\n").unwrap();
    let status = |mut stream: &TcpStream, key: &str| {
        write!(stream, "GET /metrics HTTP/1.1\r\nx-api-key: {key}\r\n\r\n").unwrap();
        BufReader::new(stream).lines().next().unwrap().unwrap()
    };
    let statuses = [status(&connections[0], "one"), status(&connections[1], "two")];
    server.kill().and_then(|()| server.wait()).unwrap();
    assert_eq!(statuses, ["HTTP/1.1 401 Unauthorized", "HTTP/1.1 200 OK"]);
}
