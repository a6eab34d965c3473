//! Sizes and numbers that a software driver takes in its stride, and a real one may not.

use tensor_ir::{Bytes, DType, Device, Graph, Op};

fn open(options: &[(&str, &str)]) -> Device {
    brisq_vulkan::plugin().open(0, options).unwrap()
}

/// What the device makes of a matrix that has one block in each row.
fn unpacked(dtype: DType, blocks: Vec<u8>) -> Vec<f32> {
    let rows = blocks.len() / dtype.block_bytes();
    let mut graph = Graph::new();
    let table = graph.weight(dtype, rows, dtype.block_len()).unwrap();
    let ids = graph.input(DType::I32, rows, 1).unwrap();
    let values = graph.add(Op::Gather, &[table, ids]).unwrap();
    graph.output(values).unwrap();
    let device = open(&[]);
    let table = device.upload(&graph.tensors().next().unwrap().1, blocks.into()).unwrap();
    let mut program = device.compile(&graph, &[table]).unwrap();
    program.input::<u32>(ids).unwrap().copy_from_slice(&Vec::from_iter(0..rows as u32));
    program.run().unwrap();
    program.output::<f32>(values).unwrap().to_vec()
}

#[test]
#[ignore = "needs a Vulkan driver"]
fn every_subnormal_scale_is_exact() {
    // The last is the smallest normal half.
    let steps = || (0..=1024_u16).flat_map(|steps| [(steps, 0), (steps, 0x8000)]);
    let block = |(steps, sign): (u16, u16)| (steps | sign).to_le_bytes().into_iter().chain([3; 32]);
    let values = unpacked(DType::Q8_0, steps().flat_map(block).collect());
    for ((steps, sign), row) in steps().zip(values.chunks(32)) {
        let size = 3.0 * f32::from(steps) / 16_777_216.0;
        assert_eq!(row, [if sign == 0 { size } else { -size }; 32]);
    }
}

#[test]
#[ignore = "needs a Vulkan driver"]
fn the_smallest_mxfp4_scales_are_llama_cpps() {
    // The code 7 stands for 6, and the byte `e` for two to the power of `e − 127`.
    let block = |exponent: u8| [exponent].into_iter().chain([0x77; 16]);
    let values = unpacked(DType::MXFP4, (0..4).flat_map(block).collect());
    for (exponent, row) in (0..).zip(values.chunks(32)) {
        assert_eq!(row, [(6.0 * 2_f64.powi(exponent - 127)) as f32; 32], "{exponent}");
    }
}

/// Most GPUs take 65,535 workgroups in a dimension, and this needs one for each row.
#[test]
#[ignore = "needs a Vulkan driver"]
fn a_launch_may_have_more_workgroups_than_a_dispatch() {
    const ROWS: usize = 70_001;
    let mut graph = Graph::new();
    let operands = [graph.input(DType::F32, ROWS, 1).unwrap(), graph.weight(DType::F32, 1, 1).unwrap()];
    let sums = graph.add(Op::Add, &operands).unwrap();
    graph.output(sums).unwrap();
    let device = open(&[]);
    let weight = device.upload(&graph.tensors().next().unwrap().1, Bytes::from_f32(&[0.5])).unwrap();
    let mut program = device.compile(&graph, &[weight]).unwrap();
    program.input::<f32>(operands[0]).unwrap().copy_from_slice(&Vec::from_iter((0..ROWS).map(|row| row as f32)));
    program.run().unwrap();
    let wrong = program.output::<f32>(sums).unwrap().iter().enumerate().find(|&(row, &sum)| sum != row as f32 + 0.5);
    assert_eq!(wrong, None);
}

/// Cooperative matrices multiply halves, which reach from about 10⁻⁷ to 65,504.
#[test]
#[ignore = "compiles many kernels"]
fn slow_activations_of_any_size_go_through_matrices() {
    const COLS: usize = 128;
    let sizes = [1e-20_f32, 1e-9, 1e-3, 1.0, 7e4, 1e9, 1e20, 0.0, -3e5, -1e-6];
    // Every weight is one.
    let q1_0 = [[0x00, 0x3C].as_slice(), &[0xFF; 16]].concat();
    for (dtype, row) in [(DType::Q1_0, q1_0), (DType::F16, [0x00, 0x3C].repeat(COLS))] {
        let mut graph = Graph::new();
        let operands = [graph.input(DType::F32, sizes.len(), COLS).unwrap(), graph.weight(dtype, 1, COLS).unwrap()];
        let sums = graph.add(Op::MatMul, &operands).unwrap();
        graph.output(sums).unwrap();
        let device = open(&[("matrices", "true")]);
        let weight = device.upload(&graph.tensors().next().unwrap().1, row.into()).unwrap();
        let mut program = device.compile(&graph, &[weight]).unwrap();
        program.input::<f32>(operands[0]).unwrap().copy_from_slice(sizes.map(|size| [size; COLS]).as_flattened());
        program.run().unwrap();
        for (size, sum) in sizes.iter().zip(program.output::<f32>(sums).unwrap()) {
            assert!((sum / COLS as f32 - size).abs() <= size.abs() / 1024.0, "{dtype}: {sum} for {size}");
        }
    }
}
