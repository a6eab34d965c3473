//! What `convert` does with a folder's prediction layer.

use crate::predicting_folders::copy_with_prediction_layer;
use crate::support::{brisq, models, written};

#[test]
fn the_layer_goes_into_the_model_s_file_or_its_own() {
    for name in ["qwen35", "qwen4exp"] {
        let folder = copy_with_prediction_layer(&models().join(name));
        let inside = |line: &str| brisq(line).inside(folder.path());
        inside("convert . -o whole.gguf").exits(0);
        inside("convert . --no-mtp -o main.gguf").exits(0);
        inside("convert . --mtp -o mtp.gguf").exits(0);

        // llama.cpp counts the layer in `block_count`, and refuses a list of another length.
        let whole = brisq_formats::open_gguf(folder.path().join("whole.gguf")).unwrap();
        assert_eq!(whole.metadata.require::<u32>(&format!("{name}.block_count")).unwrap(), 5);
        let recurrent: Vec<bool> = whole.metadata.require(&format!("{name}.attention.recurrent_layers")).unwrap();
        assert_eq!(recurrent, [true, true, true, false, false]);
        assert_eq!(whole.tensor("blk.4.nextn.eh_proj.weight").unwrap().dims(), [128, 64]);

        let run = |flags: &str| inside(&format!("run --raw -p hi -n 20 --seed 1 --ignore-eos -v {flags}")).exits(0);
        let (plain, log) = run("-m main.gguf --spec-type draft-mtp");
        assert!(log.contains("has no prediction layer"), "{log}");
        for flags in ["-m whole.gguf --spec-type draft-mtp", "-m main.gguf -md mtp.gguf"] {
            let (reply, log) = run(flags);
            assert_eq!(reply, plain);
            assert!(!log.contains("has no prediction layer"), "{log}");
        }
        inside("convert whole.gguf --no-mtp").fails(2, &["Hugging Face folder"]);
        brisq("convert --mtp").arg(name).with("-o", folder.path()).fails(1, &["no prediction layer"]);
    }
}

#[test]
fn a_layer_that_cannot_run_is_left_out() {
    let folder = copy_with_prediction_layer(&models().join("qwen35"));
    let mut weights = std::fs::read(folder.path().join("model.safetensors")).unwrap();
    let name = weights.windows(6).position(|bytes| bytes == b"mtp.fc").unwrap();
    weights[name..][..6].copy_from_slice(b"mtp.zz");
    written(folder.path(), "model.safetensors", weights);

    let inside = |line: &str| brisq(line).inside(folder.path());
    let (_, log) = inside("convert . -o main.gguf").exits(0);
    assert!(log.contains("the prediction layer is left out"), "{log}");
    assert!(!inside("inspect main.gguf --tensors").prints().contains("blk.4."));
    inside("convert . --mtp").fails(1, &["mtp.zz"]);
}
