//! An interrupted calibration goes on only if the model's graph has the nodes that it had, in the same order.

use brisq_models::GraphOptions;

use crate::harness::open;

/// Each model's checksum, as release 984af4a computes it. A graph that has to change needs an upgrade step in the
/// changelog, since saved calibrations of that architecture are then refused.
const RELEASED: &[(&str, u32)] = &[
    ("gemma3", 0x2286_e3ae),
    ("gemma4", 0xfaf4_f139),
    ("gpt-oss", 0xbe25_751a),
    ("llama", 0x6f58_7707),
    ("phi3", 0xbbca_82c3),
    ("qwen2", 0x78fa_2e06),
    ("qwen3", 0x190a_0acb),
    ("qwen35", 0xce69_aaf2),
    ("qwen35.hadamard.gguf", 0x2f8d_0de7),
    ("qwen35moe", 0x2f36_2832),
    ("qwen3moe", 0xa4fe_d31d),
];

/// Sums up the nodes as a calibration's fingerprint does, for sequences of 512 tokens.
fn checksum(name: &str) -> u32 {
    let source = open(name);
    let mut options = GraphOptions::default();
    options.tokens = 512;
    options.outputs = 512;
    options.context = 512;
    options.page_list = 16;
    options.pages = vec![16; brisq_models::describe(&source).unwrap().kv_groups.len()];
    let mut sum = crc32fast::Hasher::new();
    for (_, node) in brisq_models::build(&source, &options).unwrap().graph.nodes() {
        sum.update(format!("{:?} {}", node.op, node.ty).as_bytes());
    }
    sum.finalize()
}

#[test]
fn graphs_have_the_nodes_that_they_were_released_with() {
    let changed: Vec<_> = RELEASED.iter().filter(|&&(name, released)| checksum(name) != released).collect();
    assert!(changed.is_empty(), "these graphs have changed: {changed:x?}");
}
