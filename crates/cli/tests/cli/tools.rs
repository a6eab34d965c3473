//! `imatrix`, comparisons with a base model, and what every tool does with its output.

use std::fs;
use std::path::Path;

use brisq_formats::open_gguf;

use crate::support::{assert_near, brisq, models, perplexity, written};

pub(crate) fn floats(path: &Path, name: &str) -> Vec<f32> {
    let bytes = open_gguf(path).unwrap().tensor(name).unwrap().data().unwrap();
    bytes.as_chunks().0.iter().map(|&value| f32::from_le_bytes(value)).collect()
}

fn sum(path: &Path, name: &str) -> f64 {
    floats(path, name).into_iter().map(f64::from).sum()
}

fn figure(printed: &str, label: &str) -> f64 {
    let line = printed.lines().find(|line| line.starts_with(label)).unwrap();
    line.split_once(':').unwrap().1.split_whitespace().next().unwrap().trim_end_matches('%').parse().unwrap()
}

/// The figures are llama-imatrix's.
#[test]
fn an_importance_matrix_is_that_of_llama_cpp_in_one_run_or_in_parts() {
    let folder = tempfile::tempdir().unwrap();
    let [whole, first, second] = ["whole.gguf", "first.dat", "second.gguf"].map(|name| folder.path().join(name));
    let imatrix = |flags: &str| brisq(&format!("imatrix -m qwen3moe -f text.txt -c 128 {flags}"));
    assert!(imatrix("--chunks 4 --process-output -ub 50").with("-o", &whole).prints().contains("Final estimate"));
    imatrix("--chunks 1 --no-ppl --output-format dat").with("-o", &first).prints();
    imatrix("--chunk 1 --chunks 3").with("--in-file", &first).with("-o", &second).prints();

    assert_eq!(floats(&whole, "blk.1.ffn_down_exps.weight.counts"), [315.0, 371.0, 214.0, 124.0]);
    for (name, width, expected) in [
        ("blk.1.attn_output", 128, &[13077.736][..]),
        ("blk.1.ffn_down_exps", 64, &[8243.399, 8952.93, 5184.0, 3107.491]),
        ("blk.1.ffn_up_exps", 128, &[41856.617, 49437.477, 28260.836, 16782.79]),
        ("output", 128, &[70496.914]),
    ] {
        let sums = floats(&whole, &format!("{name}.weight.in_sum2"));
        assert_eq!(sums.len(), width * expected.len());
        sums.chunks(width)
            .zip(expected)
            .for_each(|(sums, &expected)| assert_near(sums.iter().sum::<f32>().into(), expected, 1e-3));
    }
    let means = |path| sum(path, "blk.1.attn_q.weight.in_sum2") / sum(path, "blk.1.attn_q.weight.counts");
    assert_near(means(&second), means(&whole), 1e-5);
    assert!(open_gguf(&second).unwrap().get("output.weight.counts").is_none());
    assert!(brisq("imatrix --show-statistics").with("--in-file", &first).prints().contains("blk.0.attn_q.weight"));

    let quantize = brisq("quantize --exclude-weights blk.1.attn_q --imatrix").arg(&whole).arg("qwen3moe");
    let (_, notices) = quantize.arg(folder.path().join("small.gguf")).arg("IQ4_NL").exits(0);
    assert!(notices.contains("blk.1.attn_q.weight: rounding without"), "{notices}");
}

/// The figures are llama-perplexity's.
#[test]
fn the_divergence_is_that_of_llama_cpp_from_a_file_or_a_model() {
    let folder = tempfile::tempdir().unwrap();
    let [saved, small] = ["base.kld", "small.gguf"].map(|name| folder.path().join(name));
    brisq("quantize llama.gguf").arg(&small).arg("Q4_0").prints();
    perplexity("llama.gguf").with("--kl-divergence-base", &saved).with("--chunks", "4").scores();
    perplexity("llama.gguf").with("--kl-divergence-base", &saved).fails(1, &["exists; add --kl-divergence"]);
    assert_eq!(saved.metadata().unwrap().len(), 165_364);
    let compare =
        |base: &Path| brisq("perplexity --kl-divergence").with("-m", &small).with("--kl-divergence-base", base);
    let direct = perplexity(&small).with("--kl-divergence-base", "llama.gguf").with("--chunks", "4");
    for printed in [compare(&saved).prints(), direct.prints()] {
        assert_near(figure(&printed, "Mean PPL(base)"), 1019.37, 0.002);
        for (label, expected) in [
            ("Mean PPL(Q) ", 978.97),
            ("Cor", 93.83),
            ("Mean    KLD", 0.12987),
            ("Median  KLD", 0.122),
            ("Same top p", 56.7),
            ("RMS", 0.233),
        ] {
            assert_near(figure(&printed, label), expected, 0.03);
        }
    }
    let same = perplexity("llama.gguf").with("--kl-divergence-base", "llama.gguf").with("--chunks", "1").prints();
    assert!(figure(&same, "Mean    KLD").abs() < 1e-4 && figure(&same, "Same top p") == 100.0, "{same}");

    perplexity("qwen3-q2_0.gguf").with("--kl-divergence-base", "llama.gguf").fails(1, &["llama.gguf", "vocabulary"]);
    perplexity("llama.gguf").with("--kl-divergence-base", folder.path().join("typo.gguf")).fails(1, &["no such file"]);
    let bytes = fs::read(&saved).unwrap();
    for len in [0, 10, 30, bytes.len() - 1] {
        compare(&written(folder.path(), "cut.kld", &bytes[..len])).fails(1, &["cut.kld", "save it again"]);
    }
}

#[test]
fn a_dry_run_lists_the_types_and_writes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let rules = written(folder.path(), "rules.txt", "\u{FEFF}attn_q=q8_0 \r\n\r\nattn_k=F16\r\n");
    let quantize = |flags: &str| {
        let command = brisq(&format!("quantize {flags}")).with("--tensor-type-file", &rules);
        command.arg("llama.gguf").arg(folder.path().join("out.gguf")).arg("Q4_K_M")
    };
    let listed = quantize("--dry-run --tensor-type ffn_up=iq4_nl").prints();
    let listed = listed.split_whitespace().collect::<Vec<_>>().join(" ");
    for line in ["attn_q.weight F16 -> Q8_0", "attn_k.weight F16 -> F16", "ffn_up.weight F16 -> IQ4_NL", "quant size"] {
        assert!(listed.contains(line), "{listed}");
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    quantize("--override-kv general.name=str:a:b --override-kv llama.context_length=int:99").exits(0);
    let metadata = open_gguf(folder.path().join("out.gguf")).unwrap().metadata;
    assert_eq!(
        (metadata.require("general.name").unwrap(), metadata.require("llama.context_length").unwrap()),
        ("a:b", 99_u32)
    );
}

/// Each tool's line with `OUT` for its output, and the files that it reads besides the model.
#[cfg(unix)]
const TOOLS: &[(&str, &[&str])] = &[
    ("quantize --imatrix imatrix.gguf --tensor-type-file rules model.gguf OUT Q8_0", &["imatrix.gguf", "rules"]),
    ("imatrix -m model.gguf -f text -c 16 --chunks 1 --in-file imatrix.gguf -o OUT", &["imatrix.gguf", "text"]),
    ("imatrix -m model.gguf --in-file imatrix.gguf --output-format dat -o OUT", &["imatrix.gguf"]),
    ("perplexity -m model.gguf -f text -c 16 --chunks 1 --save-all-logits OUT", &["text"]),
    ("cvector-generator -m model.gguf --positive-file yes --negative-file no -o OUT", &["yes", "no"]),
];

#[cfg(unix)]
fn tools_folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [("rules", "attn_q=f16"), ("yes", "Good"), ("no", "Bad")] {
        written(folder.path(), name, text);
    }
    fs::copy(models().join("llama.gguf"), folder.path().join("model.gguf")).unwrap();
    fs::copy(models().join("text.txt"), folder.path().join("text")).unwrap();
    brisq("imatrix -m model.gguf -f text -c 16 --chunks 1").inside(folder.path()).prints();
    folder
}

#[cfg(unix)]
#[test]
fn no_tool_overwrites_an_input_even_through_a_link() {
    let folder = tools_folder();
    for (line, inputs) in TOOLS {
        // To perplexity, a model in that place is one to compare with.
        for input in inputs.iter().chain(["model.gguf"].iter().filter(|_| !line.starts_with("perplexity"))) {
            let link = folder.path().join("link");
            std::os::unix::fs::symlink(input, &link).unwrap();
            brisq(&line.replace("OUT", "link")).inside(folder.path()).fails(1, &["link", "overwrite"]);
            fs::remove_file(link).unwrap();
        }
    }
}

#[cfg(unix)]
#[test]
fn every_tool_names_the_tensor_that_holds_a_nan() {
    let folder = tools_folder();
    let mut model = open_gguf(models().join("llama.gguf")).unwrap();
    model.insert("blk.1.ffn_norm.weight", brisq_formats::Tensor::from_f32(&[f32::NAN; 128]));
    crate::files::saved(&model, folder.path(), "model.gguf");
    for (line, _) in TOOLS.iter().filter(|(line, _)| !line.contains("--output-format")) {
        brisq(line).inside(folder.path()).fails(1, &["model.gguf", "blk.1.ffn_norm.weight holds NaN"]);
        assert!(!folder.path().join("OUT").exists());
    }
}

/// A limit on the size of files stands in for a full disk.
#[cfg(unix)]
#[test]
fn a_failed_write_leaves_nothing() {
    let folder = tools_folder();
    let count = || folder.path().read_dir().unwrap().count();
    let before = count();
    for (line, _) in TOOLS {
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", "ulimit -f 0; exec \"$@\"", "sh", env!("CARGO_BIN_EXE_brisq")]);
        let ended = shell.args(line.split(' ')).current_dir(folder.path()).output().unwrap();
        let message = String::from_utf8_lossy(&ended.stderr);
        assert!(ended.status.code() == Some(1) && message.contains("OUT: cannot write it"), "{line}: {message}");
        assert_eq!(count(), before, "{line}");
    }
}

#[cfg(unix)]
#[test]
fn an_interrupted_run_leaves_nothing() {
    use std::io::Read;

    use nix::sys::signal::{Signal, kill};

    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let folder = tempfile::tempdir().unwrap();
        // The figures of so many chunks fill the pipe, so the run cannot end before the signal.
        let text = written(folder.path(), "text", "a b ".repeat(50_000));
        let mut run = brisq("perplexity -m llama.gguf -c 3")
            .with("-f", text)
            .with("--save-all-logits", folder.path().join("out"));
        let mut child = run.command.spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        kill(nix::unistd::Pid::from_raw(child.id() as i32), signal).unwrap();
        assert_eq!(child.wait_with_output().unwrap().status.code(), Some(130));
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}

#[cfg(unix)]
#[test]
fn calibration_takes_a_text_however_it_was_saved_or_none() {
    let folder = tools_folder();
    let text = fs::read_to_string(models().join("text.txt")).unwrap().replace(". ", ".\n").repeat(3);
    written(folder.path(), "clean", &text);
    written(folder.path(), "windows", format!("\u{feff}{}", text.replace('\n', "\r\n")));
    let quantize = |words: &str| {
        brisq(&format!("quantize --calibration-tokens 1024 --calibrate {words} Q2_0")).inside(folder.path())
    };
    let result = |text: &str| {
        assert_eq!(quantize(&format!("{text} model.gguf out.gguf")).exits(0).0, "out.gguf\n");
        fs::read(folder.path().join("out.gguf")).unwrap()
    };
    let clean = result("clean");
    assert!(clean == result("windows") && clean != result(""));

    assert!(quantize("model.gguf --dry-run").prints().contains("Q2_0"));
    let (_, notices) = quantize("model.gguf --dry-run --tensor-type absent=q8_0").exits(0);
    assert_eq!(notices.matches("no tensor's name matches").count(), 1, "{notices}");
    quantize("clean model.gguf clean").fails(1, &["clean", "overwrite"]);
    quantize("yes model.gguf other.gguf").fails(1, &["needs at least 1024"]);
}
