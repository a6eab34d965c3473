//! Hugging Face folders and safetensors files.

use brisq_formats::{Folder, Result, open_folder, open_safetensors};
use proptest::prelude::*;
use tensor_ir::DType;

use crate::{assert_refused, files, seeded};

const CONFIG: (&str, &[u8]) = ("config.json", b"{}");
const INDEX: &str = "model.safetensors.index.json";

/// A file with one tensor of 2 rows of 3, whose bytes count up from zero.
fn safetensors(name: &str, dtype: &str, len: u8) -> Vec<u8> {
    let tensor = format!(r#""{name}":{{"dtype":"{dtype}","shape":[2,3],"data_offsets":[0,{len}]}}"#);
    let header = format!(r#"{{"__metadata__":{{"format":"pt"}},{tensor}}}"#);
    (header.len() as u64).to_le_bytes().into_iter().chain(header.bytes()).chain(0..len).collect()
}

fn open(contents: &[(&str, &[u8])]) -> Result<Folder> {
    open_folder(files(contents).path())
}

fn open_sharded(second_file: &str) -> Result<Folder> {
    let index = serde_json::json!({"weight_map": {"a": "1.safetensors", "b": second_file}}).to_string();
    let first = safetensors("a", "F16", 12);
    let second = safetensors("b", "F32", 24);
    open(&[CONFIG, (INDEX, index.as_bytes()), ("1.safetensors", &first), ("2.safetensors", &second)])
}

#[test]
fn a_lone_file_has_its_dimensions_reversed() {
    let folder = files(&[("adapter.safetensors", &safetensors("w", "BF16", 12))]);
    let source = open_safetensors(folder.path().join("adapter.safetensors")).unwrap();
    let tensor = source.tensor("w").unwrap();
    assert_eq!((tensor.dtype(), tensor.dims()), (DType::BF16, [3, 2].as_slice()));
    assert!(tensor.data().unwrap().iter().copied().eq(0..12));
    assert_eq!(source.metadata.require::<&str>("format").unwrap(), "pt");
}

#[test]
fn foreign_types_fail_only_when_their_values_are_asked_for() {
    for dtype in ["U8", "F8_E4M3"] {
        let folder = open(&[CONFIG, ("model.safetensors", &safetensors("experts", dtype, 6))]).unwrap();
        let tensor = folder.weights.tensor("experts").unwrap();
        assert_eq!(tensor.foreign_type(), Some(dtype));
        assert_eq!(*tensor.raw_data().unwrap(), [0, 1, 2, 3, 4, 5]);
        assert_refused(tensor.data(), &["model.safetensors", "experts", dtype]);
    }
}

#[test]
fn shards_are_found_through_the_index() {
    let folder = open_sharded("2.safetensors").unwrap();
    let found = folder.weights.tensors().map(|(name, tensor)| (name, tensor.dtype()));
    assert!(found.eq([("a", DType::F16), ("b", DType::F32)]));
    assert_refused(open_sharded("3.safetensors"), &["3.safetensors", "missing"]);
    assert_refused(open_sharded("1.safetensors"), &["1.safetensors", "lacks the tensor b"]);
    assert_refused(open(&[CONFIG, (INDEX, b"{}")]), &[INDEX, "weight_map"]);
}

#[test]
fn an_index_cannot_name_a_file_outside_the_folder() {
    for file in ["../2.safetensors", "/2.safetensors", "a/../../2.safetensors", "..\\2.safetensors", "C:2", ""] {
        assert_refused(open_sharded(file), &[INDEX, "inside the folder"]);
    }
}

#[cfg(unix)]
#[test]
fn links_into_a_cache_are_followed() {
    let blobs = files(&[("0a1b", &safetensors("w", "F16", 12))]);
    let snapshot = files(&[CONFIG]);
    std::os::unix::fs::symlink(blobs.path().join("0a1b"), snapshot.path().join("model.safetensors")).unwrap();
    assert!(open_folder(snapshot.path()).unwrap().weights.get("w").is_some());
}

#[test]
fn an_incomplete_folder_says_what_to_do() {
    assert_refused(open(&[]), &["no config.json"]);
    assert_refused(open(&[("model-q4.gguf", b"")]), &["name that file", "model-q4.gguf"]);
    assert_refused(open(&[("adapter_config.json", b"{}")]), &["LoRA"]);
    assert_refused(open(&[CONFIG, ("pytorch_model.bin", b"")]), &["pytorch_model.bin", "safetensors"]);
    assert_refused(open(&[CONFIG, ("model-00001-of-00002.safetensors", b"")]), &[INDEX]);
    assert_refused(open(&[("config.json", b"[]")]), &["config.json", "object"]);
}

#[test]
fn damaged_weights_are_explained() {
    let good = safetensors("w", "F16", 12);
    let refused = |bytes: &[u8], word| {
        assert_refused(open(&[CONFIG, ("model.safetensors", bytes)]), &["model.safetensors", word]);
    };
    for len in 1..good.len() {
        refused(&good[..len], "truncated");
    }
    refused(b"version https://git-lfs.github.com/spec/v1\n", "LFS");
    refused(b"<html><body>Sign in</body></html>", "HTML");
    refused(&safetensors("w", "F32", 12), "header is invalid");
    refused(&[&good[..], b"more"].concat(), "damaged");
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_changed_header_gives_an_error_or_readable_tensors(at in 0..90_usize, byte in 0..128_u8) {
        let mut bytes = safetensors("w", "F16", 12);
        bytes[at] = byte;
        match open(&[CONFIG, ("model.safetensors", &bytes)]) {
            Ok(folder) => prop_assert!(folder.weights.tensors().all(|(_, tensor)| tensor.raw_data().is_ok())),
            Err(error) => prop_assert!(error.path().unwrap().ends_with("model.safetensors")),
        }
    }
}
