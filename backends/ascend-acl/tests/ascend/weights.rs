//! Weights keep their values and their size.

use tensor_ir::{DType, Device, ErrorKind, Graph, Op, Result};

use crate::decoder::{assert_close, compile, interpreter, noise};
use crate::stand_in::{CHIP_310P, CHIP_910B, device_bytes, on_both_chips, on_chip, open};

/// Some rows of a matrix, and its product with two rows.
fn use_matrix(
    device: &Device,
    (dtype, rows, cols): (DType, usize, usize),
    ids: &[u32],
    size: f32,
) -> Result<[Vec<f32>; 2]> {
    let mut graph = Graph::new();
    let (chosen, x) = (graph.input(DType::I32, ids.len(), 1)?, graph.input(DType::F32, 2, cols)?);
    let matrix = graph.weight(dtype, rows, cols)?;
    let outputs = [graph.add(Op::Gather, &[matrix, chosen])?, graph.add(Op::MatMul, &[x, matrix])?];
    outputs.iter().try_for_each(|&output| graph.output(output))?;
    let mut program = compile(device, &graph, |_, count| noise(count, 1).iter().map(|value| value * size).collect())?;
    program.input(chosen)?.copy_from_slice(ids);
    program.input(x)?.copy_from_slice(&noise(2 * cols, 2));
    program.run()?;
    Ok(outputs.map(|output| program.output(output).unwrap().to_vec()))
}

fn assert_lossless(matrix: (DType, usize, usize), ids: &[u32]) {
    let [actual, expected] = [open(&[]), interpreter()].map(|device| use_matrix(&device, matrix, ids, 1.0).unwrap());
    assert_eq!(actual[0], expected[0], "{matrix:?}");
    assert_close(&actual[1], &expected[1], 2e-3);
}

#[test]
#[ignore = "needs g++"]
fn repacking_changes_no_value() {
    on_both_chips(|_| {
        for dtype in [DType::Q1_0, DType::Q2_0, DType::PTQ1_0, DType::Q4_0, DType::Q8_0] {
            assert_lossless((dtype, 35, 384), &Vec::from_iter(0..35));
        }
    });
}

#[test]
#[ignore = "needs g++"]
fn a_matrix_past_the_limit_is_split() {
    on_both_chips(|_| assert_lossless((DType::Q4_0, 65_541, 64), &[0, 65_279, 65_280, 65_535, 65_540]));
}

#[test]
#[ignore = "needs g++"]
fn rows_past_the_limit_are_held_as_f16() {
    on_both_chips(|_| {
        let [actual, expected] =
            [open(&[]), interpreter()].map(|device| use_matrix(&device, (DType::Q8_0, 3, 65_536), &[2], 0.1));
        actual
            .unwrap()
            .iter()
            .zip(&expected.unwrap())
            .for_each(|(actual, expected)| assert_close(actual, expected, 2e-3));
    });
}

#[test]
#[ignore = "needs g++"]
fn the_footprint_is_what_an_upload_takes() {
    use DType::*;
    on_both_chips(|chip| {
        let (device, is_910b) = (open(&[]), chip == CHIP_910B);
        let sizes = [(Q1_0, 4.125, 8.125), (Q2_0, 4.25, 8.25), (Q4_0, 4.5, 8.5), (Q8_0, 8.5, 8.5), (Q4_K, 16.0, 16.0)];
        for (dtype, on_910b, on_310p) in sizes.into_iter().chain([(BF16, 16.0, 16.0), (F32, 32.0, 16.0)]) {
            for rows in [64, 1100] {
                let mut graph = Graph::new();
                let operands = [graph.input(F32, 1, 512).unwrap(), graph.weight(dtype, rows, 512).unwrap()];
                graph.add(Op::MatMul, &operands).unwrap();
                let (_, spec) = graph.tensors().next().unwrap();
                let (promised, _tensor) = (
                    device.footprint(&spec).unwrap(),
                    device.upload(&spec, vec![0; spec.ty().bytes()].into()).unwrap(),
                );
                assert_eq!(promised, device_bytes() as u64, "{dtype}");
                let bits = (promised - 32) as f64 * 8.0 / (rows * 512) as f64;
                assert!(rows > 64 || bits == if is_910b { on_910b } else { on_310p }, "{dtype}: {bits}");
            }
        }
    });
}

#[test]
#[ignore = "needs g++"]
fn a_weight_past_f16_is_refused() {
    on_chip(CHIP_910B, || {
        let error = use_matrix(&open(&[]), (DType::BF16, 4, 32), &[0], 1e6).unwrap_err();
        assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("past F16's range"), "{error}");
    });
}

#[test]
#[ignore = "needs g++"]
fn a_matrix_serves_as_a_plain_weight_too() {
    on_chip(CHIP_310P, || {
        let mut graph = Graph::new();
        let matrix = graph.weight(DType::F32, 5, 21).unwrap();
        let square = graph.add(Op::MatMul, &[matrix, matrix]).unwrap();
        graph.output(square).unwrap();
        let [actual, expected] = [open(&[]), interpreter()].map(|device| {
            let mut program = compile(&device, &graph, |_, count| noise(count, 1)).unwrap();
            program.run().unwrap();
            program.output(square).unwrap().to_vec()
        });
        assert_close(&actual, &expected, 2e-3);
    });
}
