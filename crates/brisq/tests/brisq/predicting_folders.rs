//! Hugging Face folders that have a prediction layer. The command's tests use them too.

use std::fs;
use std::path::Path;

use serde_json::{Value as Json, json};

const PLAIN: &[(&str, &[usize])] =
    &[("fc", &[64, 128]), ("pre_fc_norm_embedding", &[64]), ("pre_fc_norm_hidden", &[64]), ("norm", &[64])];
const STREAMS: &[(&str, &[usize])] = &[
    ("fc_embedding", &[64, 64]),
    ("fc_hidden", &[64, 64]),
    ("pre_fc_norm_embedding", &[64]),
    ("pre_fc_norm_hidden", &[256]),
    ("hyper_connection_mixer.hc_norm", &[256]),
    ("hyper_connection_mixer.input_mix_weight_down", &[32, 256]),
    ("hyper_connection_mixer.input_mix_weight_up", &[256, 32]),
];

/// Copies a reference model's folder, and adds the prediction layer that `make_mtp_drafts.py` gives it.
pub(crate) fn copy_with_prediction_layer(model: &Path) -> tempfile::TempDir {
    let file = fs::read(model.join("model.safetensors")).unwrap();
    let (header_len, rest) = file.split_first_chunk().unwrap();
    let (header, old_data) = rest.split_at(u64::from_le_bytes(*header_len) as usize);
    let mut header: serde_json::Map<String, Json> = serde_json::from_slice(header).unwrap();
    let old_header = header.clone();
    let bytes_of = |entry: &Json| {
        let [start, end] = serde_json::from_value::<[usize; 2]>(entry["data_offsets"].clone()).unwrap();
        &old_data[start..end]
    };
    let mut data = old_data.to_vec();
    let mut add = |name: String, shape: Json, bytes: &[u8]| {
        let offsets = [data.len(), data.len() + bytes.len()];
        header.insert(name, json!({ "dtype": "BF16", "shape": shape, "data_offsets": offsets }));
        data.extend_from_slice(bytes);
    };
    for (name, entry) in old_header.iter().filter(|(name, _)| name.starts_with("model.layers.3.")) {
        add(name.replace("model.layers.3", "mtp.layers.0"), entry["shape"].clone(), bytes_of(entry));
    }
    let mut values = bytes_of(&old_header["model.layers.3.self_attn.q_proj.weight"]);
    for (name, shape) in if model.ends_with("qwen4exp") { STREAMS } else { PLAIN } {
        let bytes = values.split_off(..2 * shape.iter().product::<usize>()).unwrap();
        add(format!("mtp.{name}.weight"), json!(shape), bytes);
    }
    let header = serde_json::to_vec(&header).unwrap();
    let folder = tempfile::tempdir().unwrap();
    for entry in model.read_dir().unwrap().map(Result::unwrap) {
        fs::write(folder.path().join(entry.file_name()), fs::read(entry.path()).unwrap()).unwrap();
    }
    let file = [&(header.len() as u64).to_le_bytes()[..], &header, &data].concat();
    fs::write(folder.path().join("model.safetensors"), file).unwrap();
    folder
}
