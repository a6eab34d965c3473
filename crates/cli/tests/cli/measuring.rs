//! `tokenize`, `perplexity`, `bench` and `inspect`.

use serde_json::Value as Json;

use crate::support::{assert_near, brisq, models, perplexity, written};

/// The ids are those of Hugging Face's tokenizers.
#[test]
fn tokenize_takes_a_files_exact_bytes() {
    let folder = tempfile::tempdir().unwrap();
    let ids = |text: &str, flags: &str| {
        brisq(&format!("tokenize -m llama.gguf --ids {flags}")).with("-f", written(folder.path(), "a", text)).prints()
    };
    assert_eq!(ids("hé\r\n", "--no-bos"), "[75, 131, 106, 205, 202]\n");
    assert_eq!(ids("\u{FEFF}h", ""), "[175, 123, 127, 75]\n");
    assert_eq!(ids("", ""), "[]\n");
    assert_eq!(ids("<|im_start|>", ""), "[1]\n");
    assert!(ids("<|im_start|>", "--no-parse-special").split(", ").count() > 5 && ids(r"\n", "") != "[202]\n");
    let listed = brisq("tokenize -m llama --show-count").piping("é\n").prints();
    assert_eq!(listed, "   131 -> '\\xc3'\n   106 -> '\\xa9'\n   202 -> '\\n'\nTotal number of tokens: 3\n");
}

#[test]
fn perplexity_is_what_transformers_gives() {
    let expected: Json = serde_json::from_slice(&std::fs::read(models().join("perplexity.json")).unwrap()).unwrap();
    for (model, batch, share) in [("llama.gguf", "1", 0.002), ("qwen3", "512", 0.002), ("qwen3-q2_0.gguf", "50", 0.01)]
    {
        let expected = expected[model.trim_end_matches(".gguf")].as_f64().unwrap();
        assert_near(perplexity(model).with("-ub", batch).scores().0, expected, share);
    }
}

/// The figures are llama-perplexity's.
#[test]
fn chunks_uncertainty_and_bos_are_as_in_llama_cpp() {
    assert_near(perplexity("llama.gguf").scores().1, 92.1395, 0.002);
    assert_near(perplexity("llama.gguf").with("--chunks", "2").scores().0, 1179.25, 0.002);

    let mut model = brisq_formats::open_gguf(models().join("llama.gguf")).unwrap();
    model.metadata.set("tokenizer.ggml.add_bos_token", true);
    let folder = tempfile::tempdir().unwrap();
    let with_bos = crate::files::saved(&model, folder.path(), "bos.gguf");
    assert_near(perplexity(with_bos).with("-c", "8").scores().0, 1048.405, 0.002);
}

#[test]
fn bench_measures_every_combination() {
    let printed = brisq("bench -m llama.gguf -p 8 -n 2,3 -pg 4,1 -d 40,0 -np 1-2 -t 1 -r 2 -fa 1 -o json").prints();
    let rows: Vec<Json> = serde_json::from_str(&printed).unwrap();
    let tests = |parallel| [40, 0].map(|depth| [(8, 0), (0, 2), (0, 3), (4, 1)].map(|(p, n)| [parallel, depth, p, n]));
    let expected = [tests(1), tests(2)].concat().concat();
    let fields = |row: &Json| ["n_parallel", "n_depth", "n_prompt", "n_gen"].map(|field| row[field].as_u64().unwrap());
    assert_eq!(rows.iter().map(fields).collect::<Vec<_>>(), expected);
    for (row, [parallel, _, prompt, generated]) in rows.iter().zip(expected) {
        let rate =
            |run: usize| 1e9 * (parallel * (prompt + generated)) as f64 / row["samples_ns"][run].as_f64().unwrap();
        assert_near(row["avg_ts"].as_f64().unwrap(), f64::midpoint(rate(0), rate(1)), 1e-9);
        assert_eq!(row["peak_memory"].is_u64(), cfg!(target_os = "linux"));
    }
}

#[test]
fn bench_prints_tables() {
    let bench =
        |format: &str| brisq("bench -m llama.gguf,qwen3-q1_0.gguf -p 0 -n 1 -d 3 -r 1").with("-o", format).prints();
    let table = bench("md");
    assert!(table.lines().count() == 4 && table.contains("qwen3 Q1_0 |") && table.contains("tg1 @ d3 |"), "{table}");
    let csv = bench("csv");
    assert!(csv.starts_with("model_filename,") && csv.lines().nth(2).unwrap().starts_with("\"qwen3-q1_0.gguf\","));
    assert_eq!(bench("jsonl").lines().filter(|line| serde_json::from_str::<Json>(line).is_ok()).count(), 2);
}

#[test]
fn the_least_memory_limit_that_inspect_gives_runs_the_model() {
    let printed = brisq("inspect qwen3moe.gguf -c 256").prints();
    assert!(printed.contains("experts"), "{printed}");
    let least = printed.split_once("memory limit").unwrap().1.split_whitespace().next().unwrap();
    let run = |flags: &str| brisq(&format!("run -m qwen3moe.gguf -c 256 --raw -p Hi -n 8 --temp 0 {flags}"));
    assert_eq!(run(&format!("--memory-limit {least}")).prints(), run("").prints());
    run("--memory-limit 20").fails(1, &["qwen3moe.gguf", &format!("{least} MiB"), "--memory-limit"]);
    run("--memory-limit 0").fails(2, &["1 or more"]);
    assert!(brisq("inspect qwen3moe.gguf --memory-limit 20").prints().contains("too low"));
}

#[test]
fn inspect_gives_the_memory_for_a_context() {
    let facts = |line: &str| brisq(line).prints().split_whitespace().collect::<Vec<_>>().join(" ");
    // Two layers keep 128 keys and 128 values of two bytes: a KiB for each token.
    let printed = facts("inspect qwen3-q1_0.gguf -c 1048576 --tensors --metadata");
    for fact in ["architecture qwen3", "layers 2", "cache 1.00 GiB", "token_embd.weight: Q1_0", "block_count = 2"] {
        assert!(printed.contains(fact), "{printed}");
    }
    assert!(facts("inspect -m qwen3-q1_0.gguf -c 1048576 -ctk q8_0 -ctv q8_0").contains("cache 544.0"));
    assert!(facts("inspect qwen3-q1_0.gguf -c 1048576 -md qwen3-q1_0.gguf").contains("cache 2.00 GiB"));
}
