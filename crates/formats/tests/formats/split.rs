//! Models in several GGUF files.

use std::ops::ControlFlow;

use brisq_formats::{open_gguf, write_gguf};

use crate::raw::RawGguf;
use crate::{assert_refused, files};

const FIRST: &str = "m-00001-of-00002.gguf";
const SECOND: &str = "m-00002-of-00002.gguf";

fn shard(index: u64, tensors_in_all: u64, tensor: &str) -> Vec<u8> {
    let file = RawGguf::default().u32("shard", index).u32("split.no", index).u32("split.count", 2);
    file.u32("split.tensors.count", tensors_in_all).tensor(tensor, &[1], 0, &[index as u8; 4]).bytes()
}

#[test]
fn shards_join_into_one_model() {
    let folder = files(&[(FIRST, &shard(0, 2, "a")), (SECOND, &shard(1, 2, "b"))]);
    let source = open_gguf(folder.path().join(FIRST)).unwrap();
    assert!(source.tensors().map(|(name, _)| name).eq(["a", "b"]));
    assert_eq!(*source.tensor("b").unwrap().data().unwrap(), [1; 4]);
    assert!(source.metadata.iter().eq([("shard", &0_u32.into())]));
    assert_refused(write_gguf(&source, folder.path().join(SECOND), |_| ControlFlow::Continue(())), &["overwrite"]);
}

#[test]
fn a_wrong_second_shard_is_named() {
    for (second, word) in [
        (shard(0, 2, "b"), "not shard 2 of 2"),
        (shard(1, 3, "b"), "same model"),
        (shard(1, 2, "a"), "twice"),
        (shard(1, 2, "b")[..40].to_vec(), "truncated"),
    ] {
        let folder = files(&[(FIRST, &shard(0, 2, "a")), (SECOND, &second)]);
        assert_refused(open_gguf(folder.path().join(FIRST)), &[SECOND, word]);
    }
}

#[test]
fn missing_parts_are_reported() {
    let folder = files(&[(FIRST, &shard(0, 2, "a"))]);
    assert_refused(open_gguf(folder.path().join(FIRST)), &[SECOND, "missing"]);
    let folder = files(&[(FIRST, &shard(0, 3, "a")), (SECOND, &shard(1, 3, "b"))]);
    assert_refused(open_gguf(folder.path().join(FIRST)), &["2 tensors, not 3"]);
}

#[test]
fn a_later_or_renamed_shard_says_what_to_open() {
    let folder = files(&[(SECOND, &shard(1, 2, "b")), ("renamed.gguf", &shard(0, 2, "a"))]);
    assert_refused(open_gguf(folder.path().join(SECOND)), &["open the first", FIRST]);
    assert_refused(open_gguf(folder.path().join("renamed.gguf")), &["NAME-00001-of-00002.gguf"]);
}
