use std::fs;
use std::path::Path;

use brisq_formats::Source;
use brisq_tools::{Imatrix, ImatrixFormat, QuantizeOptions, quantize};
use tensor_ir::DType::*;

use crate::{Written, model, reference, run, tensor, values};

const MATRIX: &str = "blk.0.ffn_up_exps.weight";

/// The old format, as llama.cpp's source lays it out, for means over two chunks.
fn dat(name: &str, means: &[f32]) -> Vec<u8> {
    let word = |number: usize| (number as u32).to_le_bytes().to_vec();
    let sums = means.iter().flat_map(|mean| (2.0 * mean).to_le_bytes()).collect();
    [word(1), word(name.len()), name.into(), word(2), word(means.len()), sums, word(2), word(8), "a/b.text".into()]
        .concat()
}

fn opened(folder: &Path, bytes: &[u8]) -> Result<Imatrix, String> {
    fs::write(folder.join("old.dat"), bytes).unwrap();
    Imatrix::open(folder.join("old.dat")).map_err(|error| error.to_string())
}

fn rounded(source: &Source, name: &str, imatrix: Option<&Imatrix>) -> Result<Written, String> {
    let mut options = QuantizeOptions::default();
    options.imatrix = imatrix.cloned();
    run(|output, on_event| quantize(source, output, name.parse()?, &options, on_event))
}

#[test]
fn both_formats_keep_the_means_and_merging_weighs_them() {
    let folder = tempfile::tempdir().unwrap();
    let old = folder.path().join("again.dat");
    let new = folder.path().join("new.gguf");
    let bytes = dat(MATRIX, &[1.0, 2.5]);
    opened(folder.path(), &bytes).unwrap().save(&new, ImatrixFormat::Gguf).unwrap();
    let mut imatrix = Imatrix::open(&new).unwrap();
    imatrix.save(&old, ImatrixFormat::Dat).unwrap();
    assert_eq!(fs::read(old).unwrap(), bytes);

    for _ in 0..3 {
        imatrix.merge(opened(folder.path(), &dat(MATRIX, &[5.0, 0.5])).unwrap()).unwrap();
    }
    assert_eq!((imatrix.entries().collect(), imatrix.chunks()), (vec![(MATRIX, 4096, vec![4.0, 1.0])], 8));
    assert!(imatrix.save(&new, ImatrixFormat::Gguf).unwrap_err().to_string().contains("overwrite"));
    let other = imatrix.merge(opened(folder.path(), &dat(MATRIX, &[1.0; 3])).unwrap());
    assert!(other.unwrap_err().to_string().contains("old.dat: the importance matrix is for another model"));
}

#[test]
fn damaged_files_are_refused_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let bytes = dat(MATRIX, &[1.0, 2.5]);
    // The last 16 bytes are optional.
    for len in 0..bytes.len() {
        assert_eq!(opened(folder.path(), &bytes[..len]).is_ok(), len >= bytes.len() - 16, "{len}");
        let mut flipped = bytes.clone();
        flipped[len] ^= 0xFF;
        assert!(opened(folder.path(), &flipped).err().is_none_or(|message| message.contains("old.dat")));
    }
    assert!(opened(folder.path(), &dat(MATRIX, &[f32::NAN])).unwrap_err().contains(MATRIX));
    let a_model = Imatrix::open(reference("llama.gguf").path());
    assert!(a_model.unwrap_err().to_string().contains("no importance matrix"));
}

#[test]
fn each_experts_important_columns_are_rounded_better() {
    // Rows that don't divide the encoder's chunks, and other columns for each expert.
    let cols = 768;
    let rows = 30;
    let matters = |at: usize| at % 16 == at / (cols * rows);
    let mut source = model(F32, &[("blk.0.ffn_down.weight", &[256, 2])]);
    source.insert(MATRIX, tensor(F32, &[cols, rows, 2], |at| (at as f32 * 12.9898).sin() * (at as f32 * 0.71).cos()));
    let means: Vec<f32> = (0..2 * cols).map(|at| if at % 16 == at / cols { 1000.0 } else { 1.0 }).collect();
    let folder = tempfile::tempdir().unwrap();
    let imatrix = opened(folder.path(), &dat(MATRIX, &means)).unwrap();
    for name in ["Q2_K", "Q4_0", "IQ4_XS", "Q6_K"] {
        let [plain, weighted] = [None, Some(&imatrix)].map(|imatrix| rounded(&source, name, imatrix).unwrap());
        for expert in 0..2 {
            let [plain, weighted] = [&plain, &weighted].map(|written| {
                let [before, after] = [&source, &written.model].map(|model| values(model.tensor(MATRIX).unwrap()));
                let places = (expert * cols * rows..).take(cols * rows).filter(|&at| matters(at));
                places.map(|at| (before[at] - after[at]).powi(2)).sum::<f32>()
            });
            assert!(weighted < 0.7 * plain, "{name}: {weighted} against {plain}");
        }
        assert_eq!(weighted.notices, ["blk.0.ffn_down.weight: rounding without an importance matrix"]);
        let key = |key| weighted.model.metadata.value(&format!("quantize.imatrix.{key}")).unwrap().to_string();
        assert_eq!(
            ["file", "dataset", "entries_count", "chunks_count"].map(key),
            ["\"old.dat\"", "\"b.text\"", "1", "2"]
        );
    }
    let short = opened(folder.path(), &dat(MATRIX, &means[..cols])).unwrap();
    assert!(rounded(&source, "Q4_0", Some(&short)).unwrap_err().contains("another model"));
}
