//! Scores each file of a folder against the folder's `F16.gguf`, and times it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::bench::Report;
use crate::shell::{Run, command};

const BASE: &str = "F16";
const ROUNDS: usize = 3;

pub(super) struct Row {
    pub(super) name: String,
    pub(super) megabytes: f64,
    pub(super) perplexity: f64,
    pub(super) divergence: f64,
    pub(super) agreement: f64,
    pub(super) prompt: f64,
    pub(super) generation: f64,
}

/// A row for each file but the base, smallest first. Scores are kept in the folder, since they take long.
pub(super) fn all(brisq: &Path, folder: &Path, text: &Path, chunks: &str) -> Result<Vec<Row>> {
    let base = folder.join(format!("{BASE}.gguf"));
    ensure!(base.exists(), "{} is missing; put the float model there, beside its quantized files", base.display());
    let scores = folder.join(format!("scores-{}-{chunks}", text.file_stem().unwrap_or_default().display()));
    fs::create_dir_all(&scores)?;
    let logits = scores.join("base.kld");
    let perplexity = |model: &Path| {
        let mut perplexity = command(brisq);
        perplexity.args(["perplexity", "-dev", "cpu", "-m"]).arg(model).arg("--kl-divergence-base").arg(&logits);
        perplexity
    };
    if !is_newer(&logits, &base) {
        if logits.exists() {
            fs::remove_file(&logits)?;
        }
        perplexity(&base).arg("-f").arg(text).args(["-c", "512", "--chunks", chunks]).run()?;
    }

    let mut files: Vec<(PathBuf, Row)> = Vec::new();
    for entry in fs::read_dir(folder)? {
        let file = entry?.path();
        if file == base || file.extension().is_none_or(|extension| extension != "gguf") {
            continue;
        }
        let name = file.file_stem().unwrap_or_default().display().to_string();
        let report = scores.join(format!("{name}.txt"));
        if !is_newer(&report, &file) || !is_newer(&report, &logits) {
            println!("scoring {name}");
            fs::write(&report, perplexity(&file).arg("--kl-divergence").read()?)?;
        }
        let printed = fs::read_to_string(&report)?;
        let read = |label| figure(&printed, label).with_context(|| format!("{} has no {label}", report.display()));
        let (perplexity, divergence, agreement) = (read("Mean PPL(Q)")?, read("Mean KLD")?, read("Same top p")?);
        let megabytes = fs::metadata(&file)?.len() as f64 / 1e6;
        files.push((file, Row { name, megabytes, perplexity, divergence, agreement, prompt: 0.0, generation: 0.0 }));
    }
    ensure!(!files.is_empty(), "{} holds no quantized GGUF files", folder.display());

    // The files take turns, and each keeps its best round, since other work only ever slows a run.
    for _ in 0..ROUNDS {
        for (file, row) in &mut files {
            let printed =
                command(brisq).args("bench -dev cpu -p 128 -n 16 -r 1 -o json -m".split(' ')).arg(file).read()?;
            let rates = Report::parse(&printed)?.rates;
            row.prompt = row.prompt.max(rates.prompt);
            row.generation = row.generation.max(rates.generation);
        }
    }
    let mut rows: Vec<Row> = files.into_iter().map(|(_, row)| row).collect();
    rows.sort_by(|a, b| a.megabytes.total_cmp(&b.megabytes));
    Ok(rows)
}

fn is_newer(result: &Path, input: &Path) -> bool {
    let modified = |path| fs::metadata(path).and_then(|file| file.modified()).ok();
    modified(result) > modified(input)
}

/// The number after a label and a colon, however the label's words are spaced.
fn figure(printed: &str, label: &str) -> Option<f64> {
    let mut lines = printed.lines().filter_map(|line| line.split_once(':'));
    let (_, rest) = lines.find(|(start, _)| start.split_whitespace().eq(label.split(' ')))?;
    rest.split_whitespace().next()?.parse().ok()
}
