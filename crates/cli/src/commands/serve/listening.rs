//! The flags for where the server listens, and whom it lets in.

use std::path::PathBuf;
use std::time::Duration;

use brisq_server::{ImageUrls, Options};

use crate::args::values;

#[derive(clap::Args)]
#[command(next_help_heading = "Listening")]
pub(super) struct ListeningArgs {
    /// The address to listen on; 0.0.0.0 lets other machines in
    #[arg(long, value_name = "HOST", default_value = "127.0.0.1")]
    host: String,
    /// The port; 0 takes any free one
    #[arg(long, value_name = "PORT", default_value_t = 8080)]
    port: u16,
    /// Keys of which a request needs one, with commas between them
    #[arg(long, value_name = "KEY,…")]
    api_key: Vec<String>,
    /// A file with a key on each line, which is read again when it changes
    #[arg(long, value_name = "FILE")]
    api_key_file: Vec<PathBuf>,
    /// A PEM certificate chain, for HTTPS
    #[arg(long, value_name = "FILE", requires = "ssl_key_file")]
    ssl_cert_file: Option<PathBuf>,
    /// Its PEM private key
    #[arg(long, value_name = "FILE", requires = "ssl_cert_file")]
    ssl_key_file: Option<PathBuf>,
    /// Sites whose pages may call the server, such as https://example.com, or * for all
    #[allow(rustdoc::bare_urls, reason = "this is the flag's help")]
    #[arg(long, value_name = "ORIGIN,…", value_delimiter = ',', value_parser = origin)]
    cors_origins: Vec<String>,
    /// Names that a server on loopback also answers to, as behind a proxy, or * for all
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    allow_host: Vec<String>,
    /// Fetch images that requests give by a public http or https address
    #[arg(long)]
    allow_image_urls: bool,
    /// Fetch them from this machine and private networks too
    #[arg(long)]
    media_allow_private_urls: bool,
    /// Serve no chat page
    #[arg(long, visible_alias = "no-webui")]
    no_ui: bool,
    /// Serve no /metrics
    #[arg(long)]
    no_metrics: bool,
    /// Requests that may wait for their turn; more get status 429
    #[arg(long, value_name = "N", default_value = "256", value_parser = values::count)]
    max_queue: usize,
    /// How long a client may stall while it sends or receives
    #[arg(long, alias = "to", value_name = "SECONDS", default_value = "60", value_parser = values::positive)]
    timeout: usize,
}

fn origin(text: &str) -> Result<String, &'static str> {
    let site = text.trim().trim_end_matches('/').split_once("://").map(|(_, site)| site);
    // To llama-server, `localhost` means its own page alone.
    let is_origin =
        site.is_some_and(|site| !site.contains(['/', '*'])) || ["*", "null", "localhost"].contains(&text.trim());
    is_origin
        .then(|| text.into())
        .ok_or("an origin is a scheme, a host and perhaps a port, such as http://localhost:3000")
}

impl ListeningArgs {
    pub(super) fn options(self) -> Options {
        let mut options = Options::default();
        options.host = self.host;
        options.port = self.port;
        options.api_keys = self.api_key;
        options.api_key_files = self.api_key_file;
        options.tls = self.ssl_cert_file.zip(self.ssl_key_file);
        options.allowed_origins = self.cors_origins;
        options.allowed_hosts = self.allow_host;
        options.image_urls = match (self.media_allow_private_urls, self.allow_image_urls) {
            (true, _) => ImageUrls::Any,
            (_, true) => ImageUrls::Public,
            _ => ImageUrls::None,
        };
        options.max_queue = self.max_queue;
        options.timeout = Duration::from_secs(self.timeout as u64);
        options.page = !self.no_ui;
        options.metrics = !self.no_metrics;
        options
    }
}
