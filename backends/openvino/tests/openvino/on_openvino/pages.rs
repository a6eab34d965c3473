//! Attention over pools that are larger than the conformance suite's.

use brisq_conformance::Interpreter;
use tensor_ir::{DType, Device, Graph, PAGE_TOKENS, Plugin, op};

use super::{STATIC, open};

const DIM: usize = 64;
const CHUNK: usize = 100;

/// A type, and a number of pages.
type Pool = (DType, usize);

/// Appends chunks of tokens to a sequence with these pages, and gives what each attends to among the last `window`.
fn attend(device: &Device, (dtype, pool_pages): Pool, list: &[u32], chunks: &[usize], window: usize) -> Vec<f32> {
    let mut graph = Graph::new();
    let tokens = graph.symbol(CHUNK).unwrap();
    let [x, slots, spans] = [(DType::F32, DIM), (DType::I32, 1), (DType::I32, 3)]
        .map(|(dtype, cols)| graph.input(dtype, tokens, cols).unwrap());
    let pages = graph.input(DType::I32, list.len(), 1).unwrap();
    let [keys, values] = [(); 2].map(|()| graph.state(dtype, pool_pages, PAGE_TOKENS * DIM).unwrap());
    graph.add(op::StoreKv::new(2), &[keys, values, x, x, slots]).unwrap();
    let result = graph.add(op::Attention::new(2, 2, 1.0, 0.0), &[x, keys, values, pages, spans]).unwrap();
    graph.output(result).unwrap();
    let pools: Vec<_> = graph.tensors().map(|(_, spec)| device.allocate(&spec).unwrap()).collect();
    let mut program = device.compile(&graph, &pools).unwrap();
    program.input(pages).unwrap().copy_from_slice(list);

    let mut results = Vec::new();
    for &chunk in chunks {
        let first = results.len() / DIM;
        program.set(tokens, chunk).unwrap();
        for (value, index) in program.input::<f32>(x).unwrap().iter_mut().zip(first * DIM..) {
            // Sixteenths are exact as F16s.
            *value = (index * index % 10_007 % 33) as f32 / 16.0 - 1.0;
        }
        for (row, at) in (first..first + chunk).enumerate() {
            program.input(slots).unwrap()[row] =
                list[at / PAGE_TOKENS] * PAGE_TOKENS as u32 + (at % PAGE_TOKENS) as u32;
            let span = [0, (at + 1).saturating_sub(window) as u32, at as u32 + 1];
            program.input(spans).unwrap()[3 * row..][..3].copy_from_slice(&span);
        }
        program.run().unwrap();
        results.extend(program.output::<f32>(result).unwrap());
    }
    results
}

fn agrees(options: &[(&str, &str)], (dtype, pool_pages): Pool, list: &[u32], chunks: &[usize], window: usize) {
    let device = open(options);
    let interpreter = Plugin::linked::<Interpreter>().open(0, &[]).unwrap();
    let [got, wanted] = [&device, &interpreter].map(|device| attend(device, (dtype, pool_pages), list, chunks, window));
    for (index, (got, wanted)) in got.iter().zip(wanted).enumerate() {
        assert!(
            (got - wanted).abs() < if dtype.is_quantized() { 3e-2 } else { 1e-4 },
            "{got} for {wanted} at token {} with {options:?}",
            index / DIM
        );
    }
}

#[test]
#[ignore = "needs OpenVINO"]
fn runs_cross_more_classes_of_sizes_than_there_are_models() {
    // The window moves to the pool's end, grows to all of the pool, and shrinks again.
    let list = [170, 171, 199, 198, 100, 3, 4, 5, 6, 7, 8, 9];
    for options in [&[][..], &[STATIC]] {
        agrees(options, (DType::F16, 200), &list, &[1, CHUNK, 1, 40, 1, 30, 1, CHUNK, 1, 70, 1], 70);
    }
}

#[test]
#[ignore = "needs OpenVINO"]
fn a_page_that_is_listed_twice_counts_twice() {
    agrees(&[], (DType::F16, 3), &[2, 0, 2], &[64, 5, 1], usize::MAX);
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs OpenVINO"]
fn a_pool_is_read_in_place() {
    // Between the sequence's pages lies a gibibyte or more that is never touched.
    let pool_pages = (1 << 30) / (PAGE_TOKENS * DIM);
    for dtype in [DType::F16, DType::Q8_0] {
        agrees(&[], (dtype, pool_pages), &[pool_pages as u32 - 1, 0, 1], &[70, 1, 1], usize::MAX);
    }
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let kibibytes: u64 = peak.trim_end_matches("kB").trim().parse().unwrap();
    assert!(kibibytes < 1 << 20, "the peak of memory is {peak}");
}
