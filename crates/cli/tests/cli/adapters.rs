//! `--lora`, `export-lora` and `--control-vector`, against llama-perplexity's figures for the same files.

use brisq_formats::{Source, Tensor};

use crate::files::saved;
use crate::support::{assert_near, brisq, perplexity};

const WIDTH: usize = 128;

fn ramp(dims: &[usize]) -> Tensor {
    let values: Vec<f32> = (0..dims.iter().product()).map(|index: usize| (index % 7) as f32 / 8.0 - 0.4).collect();
    Tensor::from_f32(&values).reshape(dims).unwrap()
}

#[test]
fn a_control_vector_is_scaled_and_kept_to_its_layers() {
    let mut vector = Source::new("vector");
    vector.metadata.set("general.architecture", "controlvector");
    vector.insert("direction.1", ramp(&[WIDTH]));
    let folder = tempfile::tempdir().unwrap();
    let path = saved(&vector, folder.path(), "vector.gguf");
    let scaled = || perplexity("llama.gguf").with("--control-vector-scaled", format!("{}:-2", path.display()));
    assert_near(perplexity("llama.gguf").with("--control-vector", &path).scores().0, 984.047, 0.002);
    assert_near(scaled().scores().0, 1040.151, 0.002);
    scaled().with("--control-vector-layer-range", "2").arg("1").fails(2, &["first layer"]);
}

#[test]
fn loras_add_up() {
    let mut lora = Source::new("lora");
    for (key, value) in [("general.architecture", "llama"), ("general.type", "adapter"), ("adapter.type", "lora")] {
        lora.metadata.set(key, value);
    }
    lora.metadata.set("adapter.lora.alpha", 2.0_f32);
    lora.insert("blk.0.attn_output.weight.lora_a", ramp(&[WIDTH, 2]));
    lora.insert("blk.0.attn_output.weight.lora_b", ramp(&[2, WIDTH]));
    let folder = tempfile::tempdir().unwrap();
    let path = saved(&lora, folder.path(), "lora.gguf");
    let parts = format!("{0}:1.5,{0}:-0.5", path.display());
    assert_near(perplexity("llama.gguf").with("--lora", &path).scores().0, 1040.280, 0.002);
    assert_near(perplexity("llama.gguf").with("--lora-scaled", &parts).scores().0, 1040.280, 0.002);
    let export = brisq("export-lora -m llama.gguf").with("--lora-scaled", parts).with("-o", folder.path().join("all"));
    assert_near(perplexity(export.prints().trim_end()).scores().0, 1040.280, 0.002);
    perplexity("qwen3").with("--lora", &path).fails(1, &["lora.gguf"]);
}
