//! `cvector-generator`.

use std::path::Path;

use crate::support::{Brisq, brisq, written};
use crate::tools::floats;

fn generator(folder: &Path, positive: impl AsRef<[u8]>, negative: impl AsRef<[u8]>) -> Brisq {
    let command = brisq("cvector-generator").with("-o", folder.join("vector.gguf"));
    let command = command.with("--positive-file", written(folder, "positive.txt", positive));
    command.with("--negative-file", written(folder, "negative.txt", negative))
}

/// The figures are llama-cvector-generator's. Its PCA has either sign, and loses the first value.
#[test]
fn the_directions_are_those_of_llama_cpp_however_the_prompts_are_saved() {
    let folder = tempfile::tempdir().unwrap();
    let direction = |method: &str, positive: &str, negative: &str| {
        let path =
            generator(folder.path(), positive, negative).with("-m", "llama.gguf").with("--method", method).prints();
        floats(Path::new(path.trim_end()), "direction.1")
    };
    for (method, expected) in [("mean", [-0.0625, -0.1416, -0.0444]), ("pca", [-0.0609, -0.1704, 0.0072])] {
        let clean = direction(method, "It is a good day\nYes, I agree\\nGladly\n", "It is a bad day\nNo\n");
        assert!(clean[1..].iter().zip(expected).all(|(a, b)| (a - b).abs() < 0.003), "{method}: {clean:?}");
        let messy = "\u{FEFF}It is a good day \r\n\r\n \t\r\nYes, I agree\\nGladly";
        assert_eq!(direction(method, messy, "\nIt is a bad day\nNo\n\n"), clean);
    }
}

#[test]
fn prompts_that_are_no_pairs_of_opposites_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    for (positive, negative, causes) in [
        ("a\nb\n", "c\n\n", &["positive.txt has 2", "negative.txt has 1"][..]),
        ("\r\n", "c", &["positive.txt", "no prompts"]),
        ("a", "a", &["differs"]),
        ("a", "\n\\xFF", &["negative.txt: line 2"]),
    ] {
        generator(folder.path(), positive, negative).with("-m", "llama.gguf").fails(1, causes);
        assert!(!folder.path().join("vector.gguf").exists());
    }
}

#[test]
#[ignore = "needs a download"]
fn a_real_model_is_steered_both_ways() {
    let model = brisq::download("HuggingFaceTB/SmolLM2-135M-Instruct").unwrap();
    let folder = tempfile::tempdir().unwrap();
    let happy = "I am so happy today, and life is wonderful.\nThe trip was great, and I loved every minute.\n\
                 My town is lovely, and the people are kind.\nWork is going well, and I am full of joy.";
    let sad = "I am so sad today, and life is terrible.\nThe trip was bad, and I hated every minute.\n\
               My town is awful, and the people are cruel.\nWork is going badly, and I am full of despair.";
    let vector = generator(folder.path(), happy, sad).with("-m", &model).prints();
    let mood = |scale: i32| {
        let run = brisq("run --raw -n 8 --temp 0 --control-vector-layer-range 10 20").with("-m", &model);
        let run = run.with("--control-vector-scaled", format!("{}:{scale}", vector.trim_end()));
        let reply = run.with("-p", "My first day at school was").prints();
        let has = |words: [&str; 4]| i32::from(words.iter().any(|word| reply.contains(word)));
        has(["great", "wonderful", "success", "fun"]) - has(["worst", "terrible", "nightmare", "disaster"])
    };
    assert_eq!([-4, 0, 4].map(mood), [-1, 0, 1]);
}
