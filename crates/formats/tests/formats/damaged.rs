//! Files that are not the GGUF they should be.

use brisq_formats::{ErrorKind, open_gguf};
use proptest::prelude::*;

use crate::raw::{RawGguf, open_bytes};
use crate::{assert_refused, files, reference, seeded};

const HUGE: u64 = 1 << 60;

fn small_model() -> RawGguf {
    let file = RawGguf::default().u32("general.alignment", 32).strings("tokens", &[b"a", b"bc"]);
    file.array("scores", 6, 2, &[0; 8]).tensor("low", &[128, 2], 42, &[0x55; 72]).tensor("norm", &[8], 0, &[1; 32])
}

#[test]
fn other_kinds_of_file_are_named() {
    let cases: [(&[u8], &str); 9] = [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\xEF\xBB\xBF\r\n<!DOCTYPE html><html>", "HTML"),
        (b"\x02\0\0\0\0\0\0\0{}", "safetensors file"),
        (b"PK\x03\x04archive", "zip"),
        (b"\x80\x02}q", "pickle"),
        (b"\x1F\x8B\x08", "unpack"),
        (b"tjgg\x03\0\0\0", "before GGUF"),
        (b"hello", "not a GGUF"),
    ];
    for (bytes, word) in cases {
        assert_refused(open_bytes(bytes), &["model.gguf", word]);
    }
}

#[test]
fn a_folder_or_a_missing_file_is_refused() {
    assert_refused(open_gguf(reference("llama")), &["llama", "folder"]);
    assert_eq!(open_gguf(reference("absent.gguf")).unwrap_err().kind(), ErrorKind::NotFound);
}

#[cfg(unix)]
#[test]
fn a_pipe_is_refused_without_waiting_for_a_writer() {
    let folder = files(&[]);
    let pipe = folder.path().join("pipe.gguf");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    assert_refused(open_gguf(pipe), &["pipe.gguf", "not a regular file"]);
}

#[test]
fn a_cut_at_any_byte_is_called_truncation() {
    let bytes = small_model().bytes();
    open_bytes(&bytes).unwrap();
    for len in 1..bytes.len() {
        assert_refused(open_bytes(&bytes[..len]), &["model.gguf", "truncated"]);
    }
}

#[test]
fn bad_versions_and_counts_are_refused() {
    let cases: [(usize, &[u8], &str); 4] =
        [(4, &[99], "version 99"), (4, &[1], "version 1"), (15, &[16], "tensors"), (23, &[16], "keys")];
    for (at, patch, word) in cases {
        let mut bytes = small_model().bytes();
        bytes[at..at + patch.len()].copy_from_slice(patch);
        assert_refused(open_bytes(&bytes), &[word]);
    }
}

#[test]
fn bad_settings_are_refused_by_key() {
    let cases: [(RawGguf, &[&str]); 8] = [
        (small_model().array("words", 8, HUGE, &[]), &["words"]),
        (small_model().array("numbers", 10, u64::MAX, &[]), &["numbers"]),
        (small_model().key("text", 8, &HUGE.to_le_bytes()), &["text"]),
        (small_model().array("lists", 9, 1, &[]), &["lists", "nested"]),
        (small_model().key("odd", 13, &[]), &["odd", "13"]),
        (small_model().u32("tokens", 1), &["tokens", "twice"]),
        (RawGguf::default().u32("general.alignment", 0), &["general.alignment"]),
        (RawGguf::default().u32("general.alignment", 24), &["general.alignment"]),
    ];
    for (file, words) in cases.iter() {
        assert_refused(file.open(), words);
    }
}

#[test]
fn bad_tensors_are_refused_by_name() {
    let cases: [(&[u64], u64, u64, &str); 10] = [
        (&[HUGE, HUGE], 0, 0, "impossibly large"),
        (&[1 << 28], 0, 128, "past its end"),
        (&[8, 0], 0, 0, "zero"),
        (&[1; 5], 0, 0, "5 dimensions"),
        (&[33], 2, 0, "blocks of 32"),
        (&[8], 777, 0, "777"),
        (&[32], 31, 0, "Q4_0_4_4"),
        (&[1], 0, 100, "misaligned"),
        (&[8], 0, 96, "overlap"),
        (&[8], 0, u64::MAX - 31, "offset"),
    ];
    for (dims, type_id, offset, word) in cases {
        assert_refused(small_model().entry("culprit", dims, type_id, offset).open(), &["model.gguf", "culprit", word]);
    }
    assert_refused(small_model().tensor("norm", &[1], 0, &[0; 4]).open(), &["norm", "twice"]);
    assert_refused(small_model().entry("red\x1B[31m", &[0], 0, 0).open(), &["red?[31m"]);
}

#[test]
fn a_count_that_a_large_file_could_hold_is_still_bounded() {
    let header = RawGguf::default().array("numbers", 0, 290 << 20, &[]).bytes();
    let folder = files(&[("model.gguf", &header)]);
    let path = folder.path().join("model.gguf");
    std::fs::File::options().write(true).open(&path).unwrap().set_len(300 << 20).unwrap();
    assert_refused(open_gguf(path), &["numbers", "256 MiB"]);
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn changed_bytes_give_an_error_or_readable_tensors(changes in prop::collection::vec(any::<(u8, u8)>(), 1..4)) {
        let mut bytes = small_model().bytes();
        for &(at, byte) in changes.iter() { bytes[usize::from(at)] = byte; }
        match open_bytes(&bytes) {
            Ok(source) => prop_assert!(source.tensors().all(|(_, tensor)| tensor.data().is_ok())),
            Err(error) => prop_assert!(error.path().is_some()),
        }
    }
}
