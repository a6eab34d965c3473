//! What is fused, and what is refused.

use brisq_gpu::kernel::Kernel;
use brisq_gpu::{Limits, launches, launches_within};
use tensor_ir::op::{self, Function, NormKind, Pairing};
use tensor_ir::{DType, ErrorKind, Graph, Op, PAGE_TOKENS, Result, Value};

use crate::idle::{compile, open};

/// A layer of Qwen 3, and its slots and spans.
pub(crate) fn layer(dtype: DType) -> Result<(Graph, [Value; 2])> {
    layer_with(dtype, |_, x| Ok(x))
}

/// What rotated weights need done to their input.
fn rotate(graph: &mut Graph, x: Value) -> Result<Value> {
    let signs = graph.weight(DType::F32, 1, 128)?;
    let signed = graph.add(Op::Mul, &[x, signs])?;
    graph.add(op::Hadamard::new(64), &[signed])
}

/// The layer, with `prepare` applied to the input of its matrices.
fn layer_with(dtype: DType, prepare: fn(&mut Graph, Value) -> Result<Value>) -> Result<(Graph, [Value; 2])> {
    let mut graph = Graph::new();
    let (tokens, g) = (graph.symbol(16)?, &mut graph);
    let (x, angles) = (g.input(DType::F32, tokens, 128)?, g.input(DType::F32, tokens, 64)?);
    let (slots, spans) = (g.input(DType::I32, tokens, 1)?, g.input(DType::I32, tokens, 3)?);
    let pages = g.input(DType::I32, 1, 1)?;
    let norm = |g: &mut Graph, x, width| {
        let scale = g.weight(DType::F32, 1, width)?;
        g.add(op::Norm::new(NormKind::Rms, width, 1e-6), &[x, scale])
    };
    let linear = |g: &mut Graph, x, rows| {
        let matrix = g.weight(dtype, rows, 128)?;
        g.add(Op::MatMul, &[x, matrix])
    };
    let normed = norm(g, x, 128)?;
    let normed = prepare(g, normed)?;
    let (q, k, v) = (linear(g, normed, 128)?, linear(g, normed, 64)?, linear(g, normed, 64)?);
    let (q, k, rope) = (norm(g, q, 64)?, norm(g, k, 64)?, op::Rope::new(64, Pairing::Halves));
    let (q, k) = (g.add(rope, &[q, angles])?, g.add(rope, &[k, angles])?);
    let (keys, values) = (g.state(DType::F16, 1, PAGE_TOKENS * 64)?, g.state(DType::F16, 1, PAGE_TOKENS * 64)?);
    g.add(op::StoreKv::new(1), &[keys, values, k, v, slots])?;
    let attended = g.add(op::Attention::new(2, 1, 0.125, 0.0), &[q, keys, values, pages, spans])?;
    let attended = prepare(g, attended)?;
    let mixed = linear(g, attended, 128)?;
    let x = g.add(Op::Add, &[x, mixed])?;
    let normed = norm(g, x, 128)?;
    let normed = prepare(g, normed)?;
    let halves = [linear(g, normed, 128)?, linear(g, normed, 128)?];
    let gated = g.add(op::Gated::new(Function::Silu), &halves)?;
    let gated = prepare(g, gated)?;
    let fed = linear(g, gated, 128)?;
    let result = g.add(Op::Add, &[x, fed])?;
    graph.output(result)?;
    Ok((graph, [slots, spans]))
}

#[test]
fn a_dense_layer_takes_ten_launches() -> Result<()> {
    for dtype in [DType::Q1_0, DType::F16] {
        for (rows, product) in [(1, "gemv"), (16, "gemm")] {
            let names: Vec<_> = launches(&layer(dtype)?.0, rows)?.iter().map(|kernel| kernel.name()).collect();
            assert_eq!(names, ["norm", product, "heads", "attend", "merge", product, "norm", product, "map", product]);
        }
    }
    Ok(())
}

fn fused_launches(graph: &Graph, rows: usize) -> Result<Vec<&'static str>> {
    let mut limits = Limits::default();
    limits.fuses = true;
    let kernels = launches_within(&limits, graph, rows)?;
    assert!(kernels.iter().all(|kernel| Kernel::all(&limits).contains(kernel)));
    Ok(kernels.iter().map(Kernel::name).collect())
}

#[test]
fn with_fused_kernels_a_token_takes_seven_launches_for_a_dense_layer() -> Result<()> {
    for dtype in [DType::Q1_0, DType::F16] {
        let plain = ["norm_gemv", "store_attend", "merge", "gemv", "norm_gemv", "map", "gemv"];
        assert_eq!(fused_launches(&layer(dtype)?.0, 1)?, plain);
        let rotated = ["norm_gemv", "store_attend", "rotated_merge", "gemv", "norm_gemv", "rotated_map", "gemv"];
        assert_eq!(fused_launches(&layer_with(dtype, rotate)?.0, 1)?, rotated);
    }
    Ok(())
}

#[test]
fn with_fused_kernels_rotation_costs_a_prompt_no_launch() -> Result<()> {
    assert_eq!(fused_launches(&layer_with(DType::Q1_0, rotate)?.0, 16)?.len(), 10);
    Ok(())
}

#[test]
fn what_is_past_the_limits_is_refused_before_any_run() -> Result<()> {
    let error = compile(&open(&[("buffer-bytes", "8192")]), &layer(DType::Q1_0)?.0).err().unwrap();
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("smaller batches"), "{error}");

    let mut graph = Graph::new();
    let x = graph.input(DType::F32, 1, 8192)?;
    let rotated = graph.add(op::Hadamard::new(8192), &[x])?;
    assert_eq!(open(&[]).supports(&graph, rotated).unwrap_err().kind(), ErrorKind::Unsupported);
    Ok(())
}
