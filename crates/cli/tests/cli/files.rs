//! `convert`, `quantize` and `pull`.

use std::path::{Path, PathBuf};

use brisq_formats::Source;

use crate::support::{assert_near, brisq, models, perplexity, written};

/// The llama model's perplexity in transformers.
const LLAMA: f64 = 1019.386;

pub(crate) fn saved(source: &Source, folder: &Path, name: &str) -> PathBuf {
    brisq_formats::write_gguf(source, folder.join(name), |_| std::ops::ControlFlow::Continue(())).unwrap();
    folder.join(name)
}

fn names_in(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> = folder.read_dir().unwrap().map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_converted_and_quantized_model_scores_as_the_original() {
    let folder = tempfile::tempdir().unwrap();
    let converted = brisq("convert llama --outtype f16").with("--outfile", folder.path()).prints();
    assert_near(perplexity(converted.trim_end()).scores().0, LLAMA, 0.002);
    let (quantized, _) = brisq("quantize").arg(converted.trim_end()).arg("q8_0").arg("1").exits(0);
    assert_near(perplexity(quantized.trim_end()).scores().0, LLAMA, 0.02);
    brisq("convert -m llama/ --outtype q8_0").with("-o", folder.path().join("{ftype}.gguf")).exits(0);

    let again = |flags: &str| brisq(flags).arg(quantized.trim_end()).arg(folder.path().join("4.gguf")).arg("Q4_0");
    again("quantize").fails(1, &["--allow-requantize"]);
    assert_eq!(names_in(folder.path()), ["ggml-model-Q8_0.gguf", "llama-F16.gguf", "q8_0.gguf"]);
    again("quantize --allow-requantize --pure").exits(0);
    assert!(!brisq("inspect").arg(folder.path().join("4.gguf")).prints().contains("Q8_0"));
}

#[test]
fn a_cached_model_is_found_offline() {
    let cache = tempfile::tempdir().unwrap();
    let commit = "1".repeat(40);
    let repository = cache.path().join("models--tiny--llama");
    written(&repository, "refs/main", &commit);
    let bytes = std::fs::read(models().join("llama.gguf")).unwrap();
    let file = written(&repository.join("snapshots").join(commit), "llama-F16.gguf", bytes);
    let cached = |line: &str| {
        let mut brisq = brisq(line);
        brisq.command.env("HF_HUB_CACHE", cache.path());
        brisq
    };
    assert_eq!(Path::new(cached("pull tiny/llama:f16 --no-mmproj").prints().trim_end()), file);
    assert_eq!(cached("run -hf tiny/llama -hff llama-F16.gguf --raw -p A -n 1 --temp 0").prints(), " o\n");
    cached("run -hf tiny/other -p A").fails(1, &["tiny/other"]);
}
