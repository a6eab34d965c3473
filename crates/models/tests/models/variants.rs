//! The models and adapters that `ci/make_model_variants.py` writes into the folder `BRISQ_TEST_VARIANTS`.

use std::path::{Path, PathBuf};
use std::{env, fs};

use brisq_models::Adapter;

use crate::harness::{Answer, TOLERANCE};

/// The folders and GGUF files in `folder`, each with the answer that's named like it up to the first dot.
fn cases(folder: &Path) -> Vec<(PathBuf, String, Answer)> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.is_dir() || path.extension().is_some_and(|extension| extension == "gguf"));
    paths.sort();
    let case = |path: PathBuf| {
        let name = path.file_name().unwrap().to_str().unwrap().split('.').next().unwrap().to_owned();
        let answer = Answer::read(&folder.join(format!("{name}.logits.safetensors")));
        (path, name, answer)
    };
    paths.into_iter().map(case).collect()
}

#[test]
#[ignore = "needs the output of ci/make_model_variants.py"]
fn slow_variants_match_transformers() {
    let folder =
        PathBuf::from(env::var_os("BRISQ_TEST_VARIANTS").expect("BRISQ_TEST_VARIANTS must name the script's output"));
    let cases = cases(&folder);
    assert!(!cases.is_empty(), "{} has no models", folder.display());
    let mut failures = Vec::new();
    for (path, name, answer) in cases {
        // `BASE+NAME` is an adapter for the model `BASE`.
        let error = || {
            let (model, adapters) = match name.split_once('+') {
                Some((base, _)) => (folder.join(base), vec![Adapter::lora(&path, 1.0)?]),
                None => (path.clone(), Vec::new()),
            };
            let source = brisq_models::open(model)?;
            brisq_models::describe(&source)?;
            Ok::<_, brisq_models::Error>(answer.error_of(&source, &adapters))
        };
        let error = error();
        println!("{}: {error:?}", path.display());
        if !error.is_ok_and(|error| error < TOLERANCE) {
            failures.push(path);
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}
