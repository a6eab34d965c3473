//! The cache of compiled models. A variable names its folder, so the test runs itself again with that set.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use tensor_ir::{Bytes, DType, Graph, Op};

use super::open;

const FOLDER: &str = "BRISQ_TEST_OWN_CACHE";

/// Opens the device anew, and multiplies by a matrix that is full of `weight`.
fn multiply(weight: f32, cache_bytes: &str) {
    let device = open(&[("cache-bytes", cache_bytes)]);
    let mut graph = Graph::new();
    let operands = [graph.input(DType::F32, 1, 64).unwrap(), graph.weight(DType::F32, 32, 64).unwrap()];
    let product = graph.add(Op::MatMul, &operands).unwrap();
    graph.output(product).unwrap();
    let matrix = device.upload(&graph.tensors().next().unwrap().1, Bytes::from_f32(&[weight; 32 * 64])).unwrap();
    let mut program = device.compile(&graph, &[matrix]).unwrap();
    program.input(operands[0]).unwrap().fill(0.5_f32);
    program.run().unwrap();
    assert_eq!(program.output::<f32>(product).unwrap(), [32.0 * weight; 32]);
}

fn files(folder: &Path) -> Vec<(PathBuf, SystemTime)> {
    let entries = fs::read_dir(folder.join("openvino/models")).into_iter().flatten().flatten();
    entries.map(|entry| (entry.path(), entry.metadata().unwrap().modified().unwrap())).collect()
}

#[test]
#[ignore = "needs OpenVINO"]
fn a_model_is_compiled_once_for_its_weights() {
    let Some(folder) = std::env::var_os(FOLDER).map(PathBuf::from) else {
        let (folder, mut again) = (tempfile::tempdir().unwrap(), Command::new(std::env::current_exe().unwrap()));
        again.args(["--ignored", "compiled_once"]).env(FOLDER, folder.path()).env("BRISQ_KERNEL_CACHE", folder.path());
        let output = again.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
        return assert!(folder.path().join("openvino/models").exists());
    };
    let plenty = "1000000";
    multiply(1.0, "0");
    assert_eq!(files(&folder), []);
    multiply(1.0, plenty);
    let first = files(&folder);
    multiply(1.0, plenty);
    assert_eq!((first.len(), files(&folder)), (1, first.clone()));

    // As if a load had been interrupted.
    let (path, whole) = (&first[0].0, fs::read(&first[0].0).unwrap());
    for len in [0, 100, whole.len() / 2, whole.len() - 100] {
        fs::remove_file(path).unwrap();
        fs::write(path, &whole[..len]).unwrap();
        multiply(1.0, plenty);
    }

    multiply(2.0, plenty);
    assert_eq!(files(&folder).len(), 2);
    multiply(3.0, "1");
    assert_eq!(files(&folder), []);
}
