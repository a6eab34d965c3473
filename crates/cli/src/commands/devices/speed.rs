//! A device's speed at the matmuls that bound generation and prompts.

use std::time::{Duration, Instant};

use tensor_ir::op::{Norm, NormKind};
use tensor_ir::{DType, Device, Graph, Op, Program, Result};

const WIDTH: usize = 2048;
const ROWS: usize = 4096;
/// Beyond any cache, so that one token's weights stream from memory as a model's do.
const STREAMED_BYTES: usize = 256 << 20;
const BATCH_MATRICES: usize = 4;
const SAMPLE: Duration = Duration::from_millis(300);

pub(super) struct Speed {
    /// Of weights, for one token.
    pub(super) bytes_per_second: f64,
    /// For a full batch.
    pub(super) multiply_adds_per_second: f64,
}

pub(super) fn measure(device: &Device, dtype: DType) -> Result<Speed> {
    let bytes = dtype.bytes_for(ROWS * WIDTH).unwrap_or(1);
    let (streamed, batch) = (STREAMED_BYTES / bytes, device.info().batch_rows.min(512));
    let one = seconds(matmuls(device, dtype, 1, streamed)?)?;
    let many = seconds(matmuls(device, dtype, batch, BATCH_MATRICES)?)?;
    Ok(Speed {
        bytes_per_second: (streamed * bytes) as f64 / one,
        multiply_adds_per_second: (BATCH_MATRICES * batch * ROWS * WIDTH) as f64 / many,
    })
}

/// Matmuls that widen and narrow in turn, each waiting for the one before.
fn matmuls(device: &Device, dtype: DType, tokens: usize, count: usize) -> Result<Program> {
    let mut graph = Graph::new();
    let mut x = graph.input(DType::F32, tokens, WIDTH)?;
    for _ in 0..count {
        let cols = graph.ty(x).cols;
        let normal = graph.add(Norm::new(NormKind::Rms, cols, 1e-5), &[x])?;
        let weight = graph.weight(dtype, ROWS * WIDTH / cols, cols)?;
        x = graph.add(Op::MatMul, &[normal, weight])?;
    }
    graph.output(x)?;
    brisq_conformance::compile_with_filler(device, &graph)
}

/// The mean time of a run, after one that warms up.
fn seconds(mut program: Program) -> Result<f64> {
    program.run()?;
    let (start, mut runs) = (Instant::now(), 0.0);
    while runs == 0.0 || start.elapsed() < SAMPLE {
        program.run()?;
        runs += 1.0;
    }
    Ok(start.elapsed().as_secs_f64() / runs)
}
