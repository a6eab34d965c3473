//! Text and JSON as people save them.

use brisq_formats::{Result, read_json, read_text};
use serde_json::{Value, json};

use crate::{assert_refused, files};

fn parse(bytes: &[u8]) -> Result<Value> {
    read_json(files(&[("config.json", bytes)]).path().join("config.json"))
}

#[test]
fn every_common_encoding_reads_alike() {
    // The text is longer than the decoder's buffer.
    let saved = format!("\u{FEFF}{}", "ab é 🦀\r\nc\n".repeat(5000));
    let utf16 = |order: fn(u16) -> [u8; 2]| saved.encode_utf16().flat_map(order).collect::<Vec<u8>>();
    for bytes in [saved.as_bytes(), &saved.as_bytes()[3..], &utf16(u16::to_le_bytes), &utf16(u16::to_be_bytes)] {
        let folder = files(&[("template.jinja", bytes)]);
        assert_eq!(read_text(folder.path().join("template.jinja")).unwrap(), "ab é 🦀\nc\n".repeat(5000));
    }
}

#[test]
fn pythons_non_finite_numbers_are_null_and_text_is_untouched() {
    let parsed = parse(br#"{"limits": [NaN, Infinity, -Infinity, -1], "say \"NaN\" \\": "Infinity"}"#).unwrap();
    assert_eq!(parsed, json!({"limits": [null, null, null, -1], "say \"NaN\" \\": "Infinity"}));
}

#[test]
fn bad_json_is_explained() {
    let cases: [(&[u8], &str); 8] = [
        (b" \n", "empty"),
        (br#"{"a": [1,"#, "truncated"),
        (b"{\n\"a\": 1,,}", "line 2"),
        (b"{\"a\": \"\xE9\"}", "UTF-8"),
        (b"{\0}\0", "zero bytes"),
        (b"\xFF\xFE{\0}", "UTF-16"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        (&[b'['; 100_000], "recursion limit"),
    ];
    for (bytes, word) in cases {
        assert_refused(parse(bytes), &["config.json", word]);
    }
}
