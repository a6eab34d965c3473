//! Text and JSON files as people really save them.

use std::io::Read;
use std::path::Path;

use serde_json::Value as Json;

use crate::decode::TextDecoder;
use crate::error::{Error, FETCH_AGAIN, Result};
use crate::mapping::open_regular;
use crate::sniff;

/// The largest `tokenizer.json` files have about 35 MB.
const MAX_TEXT_BYTES: u64 = 256 << 20;

/// Reads one of a model's text files, of up to 256 MiB, as [`TextDecoder`] does. CRLF becomes LF.
/// A Git LFS pointer or a web page in its place is an error.
pub fn read_text(path: impl AsRef<Path>) -> Result<String> {
    let path = path.as_ref();
    read_bounded(path).and_then(decode_text).map_err(|error| error.in_file(path))
}

/// What [`read_text`] makes of a file's bytes.
pub fn decode_text(bytes: Vec<u8>) -> Result<String> {
    let text = TextDecoder::decode(&bytes)?;
    if let Some(error) = sniff::failed_download(text.as_bytes()) {
        return Err(error);
    }
    Ok(if text.contains('\r') { text.replace("\r\n", "\n") } else { text })
}

/// Reads JSON from a file that [`read_text`] accepts, nested up to 128 deep. Python's `NaN` and `Infinity` read as
/// `null`.
pub fn read_json(path: impl AsRef<Path>) -> Result<Json> {
    let path = path.as_ref();
    let text = read_text(path)?;
    let parsed = serde_json::from_str(&text).or_else(|_| serde_json::from_slice(&nullify_non_finite(&text)));
    parsed.map_err(|error| {
        let error = if text.trim().is_empty() {
            Error::new(format!("the file is empty; {FETCH_AGAIN}"))
        } else if error.is_eof() {
            Error::truncated(format_args!("its JSON ends early, at line {}", error.line()))
        } else {
            Error::new(format!("this is not valid JSON: {error}; correct it, or {FETCH_AGAIN}"))
        };
        error.in_file(path)
    })
}

fn read_bounded(path: &Path) -> Result<Vec<u8>> {
    let (file, len) = open_regular(path)?;
    if len > MAX_TEXT_BYTES {
        let limit = MAX_TEXT_BYTES >> 20;
        return Err(Error::new(format!("it has {len} bytes, and the limit for text is {limit} MiB; check the path")));
    }
    let mut bytes = Vec::with_capacity(len as usize);
    file.take(MAX_TEXT_BYTES).read_to_end(&mut bytes).map_err(Error::unreadable)?;
    Ok(bytes)
}

/// Replaces the words that Python writes for non-finite numbers, outside strings.
fn nullify_non_finite(json: &str) -> Vec<u8> {
    const WORDS: [&[u8]; 3] = [b"NaN", b"Infinity", b"-Infinity"];
    let mut out = Vec::with_capacity(json.len());
    let mut rest = json.as_bytes();
    let mut in_string = false;
    while let [byte, after @ ..] = rest {
        if !in_string && let Some(after_word) = WORDS.iter().find_map(|word| rest.strip_prefix(*word)) {
            out.extend_from_slice(b"null");
            rest = after_word;
            continue;
        }
        in_string ^= *byte == b'"';
        let len = if *byte == b'\\' && !after.is_empty() { 2 } else { 1 };
        out.extend_from_slice(&rest[..len]);
        rest = &rest[len..];
    }
    out
}
