//! Kernel speeds: `cargo bench -p brisq-cpu -- Q1_0`. `BRISQ_CPU_LEVEL` picks the instruction set.
#![allow(missing_docs, reason = "criterion's macros make undocumented functions")]

use std::time::Duration;

use brisq_conformance::compile_with_filler;
use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use tensor_ir::{DType, Device, Graph, Op, PAGE_TOKENS, Program, Result, op};

const WIDTH: usize = 2048;
const ROWS: usize = 4096;
/// Far beyond any cache, so that the weights stream from memory as a model's do.
const STREAMED_BYTES: usize = 256 << 20;

fn device() -> Device {
    brisq_cpu::plugin().open(0, &[]).expect("the CPU is there")
}

/// Matmuls in turn, each with its activations prepared anew.
fn matmuls(device: &Device, dtype: DType, tokens: usize, count: usize) -> Result<Program> {
    let mut graph = Graph::new();
    let x = graph.input(DType::F32, tokens, WIDTH)?;
    for _ in 0..count {
        let input = graph.add(op::Scale::new(0.5), &[x])?;
        let weight = graph.weight(dtype, ROWS, WIDTH)?;
        graph.add(Op::MatMul, &[input, weight])?;
    }
    compile_with_filler(device, &graph)
}

/// One token is measured in bytes of weights, and batches in multiply-adds.
fn matmul(criterion: &mut Criterion) {
    let device = device();
    let mut group = criterion.benchmark_group("matmul");
    group.sampling_mode(SamplingMode::Flat);
    for &dtype in DType::ALL.iter().filter(|&&dtype| dtype != DType::I32) {
        let bytes = dtype.bytes_for(ROWS * WIDTH).expect("whole blocks");
        for (tokens, count) in [(1, STREAMED_BYTES / bytes), (8, STREAMED_BYTES / bytes), (128, 4)] {
            let multiply_adds = Throughput::Elements((count * tokens * ROWS * WIDTH) as u64);
            group.throughput(if tokens == 1 {
                Throughput::BytesDecimal((count * bytes) as u64)
            } else {
                multiply_adds
            });
            let mut program = None;
            group.bench_function(BenchmarkId::new(dtype.name(), tokens), |bencher| {
                let program =
                    program.get_or_insert_with(|| matmuls(&device, dtype, tokens, count).expect("it compiles"));
                bencher.iter(|| program.run().expect("it runs"));
            });
        }
    }
}

const HEADS: usize = 16;
const KV_HEADS: usize = 8;
const HEAD_DIM: usize = 128;
const DEPTH: usize = 4096;

/// Layers of attention, with every token seeing the whole of a filled cache.
fn attention_layers(device: &Device, dtype: DType, tokens: usize, layers: usize) -> Result<Program> {
    let mut graph = Graph::new();
    let pages = DEPTH / PAGE_TOKENS;
    let stored = graph.symbol(DEPTH)?;
    let entries = graph.input(DType::F32, stored, KV_HEADS * HEAD_DIM)?;
    let slots = graph.input(DType::I32, stored, 1)?;
    let queries = graph.input(DType::F32, tokens, HEADS * HEAD_DIM)?;
    let list = graph.input(DType::I32, pages, 1)?;
    let spans = graph.input(DType::I32, tokens, 3)?;
    for _ in 0..layers {
        let mut pool = || graph.state(dtype, pages, PAGE_TOKENS * KV_HEADS * HEAD_DIM);
        let keys = pool()?;
        let values = pool()?;
        graph.add(op::StoreKv::new(KV_HEADS), &[keys, values, entries, entries, slots])?;
        graph.add(op::Attention::new(HEADS, KV_HEADS, 0.088, 0.0), &[queries, keys, values, list, spans])?;
    }
    let mut program = compile_with_filler(device, &graph)?;
    for ids in [slots, list] {
        for (id, index) in program.input(ids)?.iter_mut().zip(0u32..) {
            *id = index;
        }
    }
    program.input(spans)?.as_chunks_mut().0.fill([0, 0, DEPTH as u32]);
    program.run()?;
    program.set(stored, 0)?;
    Ok(program)
}

/// Measured in multiply-adds.
fn attention(criterion: &mut Criterion) {
    let device = device();
    let mut group = criterion.benchmark_group("attention");
    group.sampling_mode(SamplingMode::Flat);
    for dtype in [DType::F16, DType::Q8_0] {
        for (tokens, layers) in [(1, 16), (128, 1)] {
            group.throughput(Throughput::Elements((layers * tokens * HEADS * HEAD_DIM * DEPTH * 2) as u64));
            let mut program = None;
            group.bench_function(BenchmarkId::new(dtype.name(), tokens), |bencher| {
                let program = program
                    .get_or_insert_with(|| attention_layers(&device, dtype, tokens, layers).expect("it compiles"));
                bencher.iter(|| program.run().expect("it runs"));
            });
        }
    }
}

criterion_group! {
    name = kernels;
    config = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(200)).measurement_time(Duration::from_secs(1));
    targets = matmul, attention
}
criterion_main!(kernels);
