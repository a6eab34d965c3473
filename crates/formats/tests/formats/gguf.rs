//! Sound GGUF files, in all their variants.

use brisq_formats::{Source, Strings, open_folder, open_gguf, read_json};
use tensor_ir::DType;

use crate::raw::{RawGguf, open_bytes};
use crate::{assert_refused, reference};

fn data(source: &Source, name: &str) -> Vec<u8> {
    source.tensor(name).unwrap().data().unwrap().to_vec()
}

#[test]
fn a_converted_model_agrees_with_its_folder() {
    let gguf = open_gguf(reference("llama.gguf")).unwrap();
    let folder = open_folder(reference("llama")).unwrap();
    assert_eq!(gguf.metadata.require::<&str>("general.architecture").unwrap(), "llama");
    assert_eq!(folder.config["hidden_size"], gguf.metadata.require::<u64>("llama.embedding_length").unwrap());

    let tokens: &Strings = gguf.metadata.require("tokenizer.ggml.tokens").unwrap();
    let tokenizer = read_json(reference("llama/tokenizer.json")).unwrap();
    for (token, id) in tokenizer["model"]["vocab"].as_object().unwrap() {
        assert_eq!(tokens.get(id.as_u64().unwrap() as usize), Some(token.as_bytes()));
    }

    let converted = gguf.tensor("blk.1.ffn_down.weight").unwrap();
    assert_eq!(converted.dims(), folder.weights.tensor("model.layers.1.mlp.down_proj.weight").unwrap().dims());
    assert_eq!(folder.config["intermediate_size"], converted.row_len());
    assert!(converted.is_mapped());
}

#[test]
fn dropping_one_view_leaves_another_intact() {
    let source = open_gguf(reference("llama.gguf")).unwrap();
    let tensor = source.tensor("token_embd.weight").unwrap().clone();
    let kept = tensor.data().unwrap();
    let copy = tensor.data().unwrap().to_vec();
    drop((source, tensor));
    assert!(*kept == *copy && copy.iter().any(|&byte| byte != 0));
}

#[test]
fn version_2_opens() {
    let mut bytes = RawGguf::default().u32("answer", 42).bytes();
    bytes[4] = 2;
    assert_eq!(open_bytes(&bytes).unwrap().metadata.require::<u8>("answer").unwrap(), 42);
}

#[test]
fn a_vocabulary_opens_and_says_that_it_has_no_weights() {
    let tokens: [&[u8]; 3] = [b"a", b"", b"\xFF\xFE"];
    let source = RawGguf::default().strings("tokens", &tokens).open().unwrap();
    assert!(source.metadata.require::<&Strings>("tokens").unwrap().iter().eq(tokens));
    assert_refused(source.tensor("token_embd.weight"), &["model.gguf", "token_embd.weight", "vocabulary-only"]);
}

#[test]
fn a_scalar_is_a_vector_of_one() {
    let source = RawGguf::default().tensor("scale", &[], 0, &[1, 2, 3, 4]).open().unwrap();
    assert_eq!(source.tensor("scale").unwrap().dims(), [1]);
}

#[test]
fn big_endian_files_read_as_little_endian() {
    let q5_1: Vec<u8> = (0..24).collect();
    let file = RawGguf::big_endian().u32("count", 0x0102_0304).array("list", 2, 2, &[1, 0, 0, 1]);
    let file = file.strings("tokens", &[b"ab"]).tensor("f32", &[1], 0, &1.5_f32.to_be_bytes());
    let source = file.tensor("q5_1", &[32, 2], 7, &q5_1.repeat(2)).open().unwrap();

    assert_eq!(source.metadata.require::<u32>("count").unwrap(), 0x0102_0304);
    assert_eq!(source.metadata.require::<Vec<u32>>("list").unwrap(), [256, 1]);
    assert_eq!(source.metadata.require::<Vec<String>>("tokens").unwrap(), ["ab"]);
    assert_eq!(data(&source, "f32"), 1.5_f32.to_le_bytes());
    assert_eq!(data(&source, "q5_1"), [&[1, 0, 3, 2, 7, 6, 5, 4], &q5_1[8..]].concat().repeat(2));
    let ptq1_0: Vec<u8> = (0..28).collect();
    let source = RawGguf::big_endian().tensor("ptq1_0", &[128], 143, &ptq1_0).open().unwrap();
    assert_eq!(data(&source, "ptq1_0"), [&ptq1_0[..26], &[27, 26]].concat());
    assert_refused(RawGguf::big_endian().tensor("w", &[256], 16, &[0; 66]).open(), &["IQ2_XXS", "big-endian"]);
}

#[test]
fn the_three_q2_0_containers_are_told_apart() {
    let open = |name| open_gguf(reference(name)).unwrap();
    let sources = ["qwen3-q2_0.gguf", "qwen3-q2_0.g128.gguf", "qwen3-q2_0.pq2_0.gguf"].map(open);
    let name = "blk.0.ffn_up.weight";
    let dtypes = sources.each_ref().map(|source| source.tensor(name).unwrap().dtype());
    assert_eq!(dtypes, [DType::Q2_0, DType::PQ2_0, DType::PQ2_0]);
    assert_eq!(data(&sources[1], name), data(&sources[2], name));
}

#[test]
fn the_q2_0_layout_is_found_even_where_padding_hides_it() {
    for (dtype, bytes_per_128) in [(DType::Q2_0, 36), (DType::PQ2_0, 34)] {
        for rows in 1..40 {
            let blocks = vec![0x55; rows * bytes_per_128];
            let alone = RawGguf::default().tensor("w", &[128, rows as u64], 42, &blocks);
            for file in [alone.clone(), alone.tensor("norm", &[1], 0, &[9; 4])] {
                assert_eq!(file.open().unwrap().tensor("w").unwrap().dtype(), dtype, "{rows} rows");
            }
        }
    }
}

#[test]
fn a_cut_q2_0_file_is_not_taken_for_the_smaller_layout() {
    let blocks = [0x55; 64 * 36];
    let file = RawGguf::default().tensor("a", &[128, 64], 42, &blocks).tensor("b", &[128, 64], 42, &blocks).bytes();
    assert_refused(open_bytes(&file[..file.len() - 64 * 2]), &["truncated"]);
}
