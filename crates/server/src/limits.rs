//! What a client may ask of the server. `docs/server.md` lists these.

use std::time::Duration;

pub(crate) const HEADER_BYTES: usize = 64 << 10;
pub(crate) const BODY_BYTES: usize = 32 << 20;
/// A body up to this size is always taken. What larger ones hold beyond it counts towards [`ALL_BODIES_BYTES`].
pub(crate) const SMALL_BODY_BYTES: usize = 1 << 20;
pub(crate) const ALL_BODIES_BYTES: usize = 512 << 20;
pub(crate) const JSON_DEPTH: usize = 100;
/// A value takes far more memory than its text.
pub(crate) const JSON_VALUES: usize = 1 << 20;

/// The replies to one request: its prompts times `n`.
pub(crate) const CHOICES: usize = 128;
/// Each of the `n` choices has a copy of the request.
pub(crate) const COPIED_BYTES: usize = 128 << 20;
pub(crate) const EMBEDDED_TEXTS: usize = 2048;
pub(crate) const STOP_STRINGS: usize = 256;
pub(crate) const STOP_BYTES: usize = 1024;
pub(crate) const TOOLS: usize = 1024;
pub(crate) const ALTERNATIVES: usize = 100;
/// The log-probabilities in a response that isn't streamed.
pub(crate) const LOGPROBS: usize = 1 << 18;
/// How many pieces of its replies a client may fall behind.
pub(crate) const UNREAD_PIECES: usize = 16 << 10;

/// For a TLS handshake, a request's headers, or the next request.
pub(crate) const HEADER_TIME: Duration = Duration::from_secs(30);
pub(crate) const BODY_TIME: Duration = Duration::from_secs(300);
/// The longest silence in a stream, so that proxies and clients don't give it up.
pub(crate) const PING_TIME: Duration = Duration::from_secs(15);
