//! What a dropped model leaves in memory. It measures the whole process, so it is a program of its own.
#![cfg(all(target_os = "linux", feature = "cpu"))]

use brisq::{LoadOptions, Model};

fn resident_mib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() / 1024
}

#[test]
fn a_dropped_model_returns_its_weights_while_another_keeps_the_cpu_open() {
    let mut options = LoadOptions::default();
    options.device = Some("cpu".into());
    options.threads = Some(1);
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata/models/llama.gguf");
    let load = || Model::load_with(path, &options).unwrap();

    let _kept = load();
    let before = resident_mib();
    // Their weights take 40 MiB together.
    for _ in 0..60 {
        drop(load());
    }
    let after = resident_mib();
    assert!(after < before + 16, "the process grew from {before} MiB to {after} MiB");
}
