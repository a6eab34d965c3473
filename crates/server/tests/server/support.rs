//! A server to test, and clients for it.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use brisq::{LoadOptions, Model};
use brisq_server::{Options, Server, Stopper};
use serde_json::{Value as Json, json};

pub(crate) const CHAT: &str = "/v1/chat/completions";
/// Writes out all that it is given, and has Qwen's markup.
pub(crate) const TEMPLATE: &str = "{# <think> <tool_call> #}{% for tool in tools or [] %}{{ tool.function | tojson }}\
    {% endfor %}{% for m in messages %}<|im_start|>{{ m.role }} {{ m.name }} {{ m.reasoning_content }}:{{ m.content }}\
    {% for call in m.tool_calls %}{{ call.function | tojson }}{% endfor %}<|im_end|>{% endfor %}\
    {% if add_generation_prompt %}<|im_start|>assistant{{ mood }}:{% endif %}";
/// A reply with all three kinds of part.
pub(crate) const BUSY_REPLY: &str = r#"<think>Hm.</think>On it 🙂<tool_call>{"name": "tide", "arguments": {"pier": 7}}</tool_call>
    <tool_call>{"name": "tide", "arguments": {}}</tool_call>"#;
/// Only a bound for a test that would otherwise hang.
const PATIENCE: Duration = Duration::from_secs(900);

pub(crate) struct Running<T = Model> {
    pub(crate) address: SocketAddr,
    pub(crate) stopper: Stopper,
    thread: Option<JoinHandle<T>>,
}

pub(crate) fn model_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata/models").join(name)
}

pub(crate) fn load_options() -> LoadOptions {
    let mut options = LoadOptions::default();
    options.plugins = vec![brisq_cpu::plugin()];
    options.device = Some("cpu".into());
    options.threads = Some(1);
    options.chat_template = Some(TEMPLATE.into());
    options
}

pub(crate) fn options() -> Options {
    let mut options = Options::default();
    options.port = 0;
    options.names = vec!["tiny".into()];
    options.timeout = PATIENCE;
    options
}

pub(crate) fn start() -> Running {
    start_with(|_, _| {})
}

pub(crate) fn start_with(change: impl FnOnce(&mut Options, &mut LoadOptions)) -> Running {
    let mut options = options();
    let mut loading = load_options();
    change(&mut options, &mut loading);
    let mut model = Model::load_with(model_path("llama"), &loading).unwrap();
    Running::new(Server::start(options).unwrap(), move |server| server.serve(&mut model).map(|()| model).unwrap())
}

impl<T: Send + 'static> Running<T> {
    pub(crate) fn new(server: Server, serve: impl FnOnce(Server) -> T + Send + 'static) -> Self {
        let address = server.address();
        let stopper = server.stopper();
        let thread = thread::spawn(move || serve(server));
        wait_until(|| ask(address, "GET /health", &[], b"").status == 200);
        Self { address, stopper, thread: Some(thread) }
    }

    pub(crate) fn get(&self, path: &str) -> Response {
        ask(self.address, &format!("GET {path}"), &[], b"")
    }

    pub(crate) fn post(&self, path: &str, body: &Json) -> Response {
        ask(self.address, &format!("POST {path}"), &[], body.to_string().as_bytes())
    }

    /// Sends a request, and leaves its response unread.
    pub(crate) fn send(&self, path: &str, body: &Json) -> TcpStream {
        send(self.address, &format!("POST {path}"), &[], body.to_string().as_bytes())
    }

    pub(crate) fn metric(&self, name: &str) -> f64 {
        let text = self.get("/metrics").body;
        text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok()).unwrap_or_default()
    }

    pub(crate) fn stop(mut self) -> T {
        self.stopper.stop();
        self.thread.take().unwrap().join().unwrap()
    }
}

impl<T> Drop for Running<T> {
    fn drop(&mut self) {
        self.stopper.stop();
    }
}

pub(crate) fn wait_until(mut holds: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never came to pass");
        thread::sleep(Duration::from_millis(5));
    }
}

pub(crate) fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

/// HTTP/1.0 has no chunks, so a response is all that comes until the connection ends.
pub(crate) fn send(address: SocketAddr, line: &str, headers: &[&str], body: &[u8]) -> TcpStream {
    let host = (!headers.iter().any(|header| header.starts_with("Host"))).then(|| format!("Host: {address}"));
    let headers: String = headers.iter().copied().chain(host.as_deref()).flat_map(|header| [header, "\r\n"]).collect();
    let head = format!("{line} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
    let mut stream = connect(address);
    stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
    stream
}

pub(crate) fn ask(address: SocketAddr, line: &str, headers: &[&str], body: &[u8]) -> Response {
    Response::read(send(address, line, headers, body))
}

#[derive(Debug)]
pub(crate) struct Response {
    pub(crate) status: u16,
    pub(crate) head: String,
    pub(crate) body: String,
}

impl Response {
    pub(crate) fn read(mut stream: TcpStream) -> Self {
        let mut text = String::new();
        stream.read_to_string(&mut text).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Self { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Json {
        assert_eq!(self.status, 200, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }

    #[track_caller]
    pub(crate) fn error(&self, status: u16) -> Json {
        assert_eq!(self.status, status, "{}", self.body);
        serde_json::from_str::<Json>(&self.body).unwrap()["error"].take()
    }

    /// The data of each event. An event's name, if it has one, must be its data's `type`.
    #[track_caller]
    pub(crate) fn events(&self) -> Vec<Json> {
        assert!(self.status == 200 && self.head.contains("text/event-stream"), "{self:?}");
        let read = |frame: &str| {
            let (name, data) = frame.split_once("data: ").filter(|(_, data)| *data != "[DONE]")?;
            let data: Json = serde_json::from_str(data).unwrap();
            assert_eq!(name.trim().strip_prefix("event: "), data["type"].as_str());
            Some(data)
        };
        self.body.split("\n\n").filter_map(read).collect()
    }
}

/// `base` with the fields of `more`.
pub(crate) fn with(base: &Json, more: Json) -> Json {
    base.as_object().unwrap().iter().chain(more.as_object().unwrap()).map(|(key, value)| (key, value.clone())).collect()
}

pub(crate) fn streaming(body: &Json) -> Json {
    with(body, json!({ "stream": true }))
}

pub(crate) fn script(reply: &str) -> String {
    format!("root ::= {}", json!(reply))
}

pub(crate) fn chat(text: &str) -> Json {
    json!({ "messages": [{ "role": "user", "content": text }], "temperature": 0, "max_tokens": 12, "ignore_eos": true })
}

/// The texts that a stream's events have at `pointer`, joined.
pub(crate) fn joined(events: &[Json], pointer: &str) -> String {
    events.iter().filter_map(|event| event.pointer(pointer)?.as_str()).collect()
}

/// The events' types, each run of one type once.
pub(crate) fn kinds(events: &[Json]) -> Vec<&str> {
    let mut kinds = Vec::from_iter(events.iter().map(|event| event["type"].as_str().unwrap()));
    kinds.dedup();
    kinds
}

pub(crate) fn tide_schema() -> Json {
    json!({ "type": "object", "properties": { "pier": { "enum": [7, 8] } }, "required": ["pier"] })
}

/// An agent's history, in the form of Chat Completions.
pub(crate) fn agent_chat() -> Json {
    let call = json!({ "id": "c1", "type": "function", "function": { "name": "tide", "arguments": "{\"pier\":7}" } });
    json!({
        "messages": [
            { "role": "developer", "content": [{ "type": "text", "text": "A" }, { "type": "text", "text": "B" }] },
            { "role": "user", "content": "When?", "name": null },
            { "role": "assistant", "content": "So.", "reasoning_content": "Hm.", "tool_calls": [call], "refusal": null },
            { "role": "tool", "tool_call_id": "c1", "content": "Noon" },
            { "role": "user", "content": "Sure?" },
        ],
        "tools": [{ "type": "function", "function": { "name": "tide", "parameters": tide_schema() } }],
        "max_tokens": 1,
    })
}
