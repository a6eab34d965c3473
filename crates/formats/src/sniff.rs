//! Says what a file really is, when it is not what was asked for.

use crate::error::Error;

const BOM: &[u8] = b"\xEF\xBB\xBF";

/// Recognises what failed downloads leave in a file's place.
pub(crate) fn failed_download(bytes: &[u8]) -> Option<Error> {
    let head = &bytes[..bytes.len().min(512)];
    let head = head.strip_prefix(BOM).unwrap_or(head).trim_ascii_start().to_ascii_lowercase();
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| head.starts_with(prefix.as_bytes()));
    if starts(&["version https://git-lfs"]) {
        Some(Error::new("this is a Git LFS pointer, not the file itself; run `git lfs pull` in its repository"))
    } else if starts(&["<!doctype", "<html", "<head", "<body", "<?xml", "<!--"]) {
        Some(Error::new(
            "this is an HTML or XML page, not the file itself; download it again from a direct link \
             (on huggingface.co, one with /resolve/ in place of /blob/)",
        ))
    } else {
        None
    }
}

/// Whether `bytes` start as a safetensors file does: a modest length, then JSON.
pub(crate) fn is_safetensors(bytes: &[u8]) -> bool {
    matches!(bytes, [_, _, _, _, 0, 0, 0, 0, b'{', ..])
}

/// Explains why `bytes` are no file of the format `wanted`.
pub(crate) fn wrong_format(bytes: &[u8], wanted: &str) -> Error {
    const USE_SAFETENSORS: &str = "get the model's GGUF or safetensors files";
    if let Some(error) = failed_download(bytes) {
        return error;
    }
    let (found, next_step) = match bytes {
        [b'G', b'G', b'U', b'F', ..] => ("a GGUF file", "open it as one, by its own path"),
        _ if is_safetensors(bytes) => ("a safetensors file", "name the folder that holds it and its config.json"),
        [b'P', b'K', 3, 4, ..] => ("a zip archive or a PyTorch checkpoint", USE_SAFETENSORS),
        [0x80, 2..=5, ..] => ("a Python pickle", USE_SAFETENSORS),
        [0x1F, 0x8B, ..] | [0x28, 0xB5, 0x2F, 0xFD, ..] | [0xFD, b'7', b'z', b'X', ..] => {
            ("a compressed file", "unpack it first")
        }
        [b'l', b'm', b'g', b'g', ..] | [b'f', b'm', b'g', b'g', ..] | [b't', b'j', b'g', b'g', ..] => {
            ("a GGML file from before GGUF", USE_SAFETENSORS)
        }
        [b'{', ..] => ("JSON text, such as a configuration or a server's error", "name the model's file or folder"),
        _ => return Error::new(format!("this is not a {wanted} file; check the path, or download it again")),
    };
    Error::new(format!("this is {found}, not a {wanted} file; {next_step}"))
}
