//! Chains of ops that a backend may run as one kernel, at sizes that the small decoders don't reach.

use tensor_ir::op::{self, Function, NormKind, Pairing};
use tensor_ir::{DType, Op, Result, Value};

use super::matmul::weight_types;
use super::paging::{Heads, Paging, Reach};
use super::{Suite, rowwise};
use crate::script::Script;

pub(super) fn add(suite: &mut Suite<'_>) {
    for dtype in weight_types() {
        suite.case(format!("fused/normed/{dtype}/three"), |script| normed_products(script, dtype));
    }
    for (dtype, cols, block) in [(DType::F32, 5120, 1024), (DType::Q8_0, 5120, 512), (DType::F32, 96, 4)] {
        suite.case(format!("fused/rotated/{dtype}/{cols}-by-{block}"), |script| rotated(script, dtype, cols, block));
    }
    let shapes = [
        (DType::F16, 10, 2, 128),
        (DType::F16, 3, 3, 72),
        (DType::F16, 2, 1, 256),
        (DType::F16, 2, 1, 512),
        (DType::Q8_0, 2, 1, 256),
    ];
    for (pool, heads, kv_heads, dim) in shapes {
        let name = format!("fused/attention/{pool}/{heads}-heads-of-{dim}");
        let heads = Heads { pool_types: [pool; 2], ..Heads::new(heads, kv_heads, dim) };
        suite.case(name, |script| stored_and_attended(script, heads));
    }
}

/// The error allowed after a product, as in the small decoders.
fn share_for(dtype: DType) -> f32 {
    if dtype.is_quantized() { 4e-2 } else { 3e-3 }
}

fn norm(script: &mut Script, x: Value, width: usize) -> Result<Value> {
    let scale = script.random.floats(width, 0.5, 1.5);
    let scale = script.constant(width, &scale)?;
    script.add(op::Norm::new(NormKind::Rms, width, 1e-6), &[x, scale])
}

/// What rotated weights need done to their input.
fn rotate(script: &mut Script, x: Value, block: usize) -> Result<Value> {
    let cols = script.graph.ty(x).cols;
    let signs: Vec<f32> = (0..cols).map(|_| script.random.sign()).collect();
    let signs = script.constant(cols, &signs)?;
    let signed = script.add(Op::Mul, &[x, signs])?;
    script.add(op::Hadamard::new(block), &[signed])
}

/// A layer's queries, keys and values.
fn normed_products(script: &mut Script, dtype: DType) -> Result<()> {
    let cols = 768;
    let x = script.floats(cols, 30.0)?;
    let normed = norm(script, x, cols)?;
    for rows in [64, 64, 37] {
        let matrix = script.weight(dtype, rows, cols)?;
        let product = script.add(Op::MatMul, &[normed, matrix])?;
        let bias = script.weight(DType::F32, 1, rows)?;
        let sum = script.add(Op::Add, &[product, bias])?;
        // An output would have to lie alone, and the three couldn't share a launch.
        let result = script.add(op::Scale::new(0.5), &[sum])?;
        script.check_within(result, share_for(dtype))?;
    }
    script.run_each(&[1, 2, 21, 1]);
    Ok(())
}

/// The inputs of a feed-forward layer's rotated matrices.
fn rotated(script: &mut Script, dtype: DType, cols: usize, block: usize) -> Result<()> {
    let x = script.floats(cols, 3.0)?;
    let up = script.floats(cols, 1.0)?;
    let normed = norm(script, x, cols)?;
    let gated = script.add(op::Gated::new(Function::Silu), &[x, up])?;
    for input in [normed, gated] {
        let rotated = rotate(script, input, block)?;
        let matrix = script.projection(dtype, 20, cols)?;
        let product = script.add(Op::MatMul, &[rotated, matrix])?;
        script.check_within(product, share_for(dtype))?;
    }
    script.run_each(&[1, 3]);
    Ok(())
}

/// All that lies between a layer's projections and its rotated output matrix. Rope turns half of each head.
pub(super) fn stored_and_attended(script: &mut Script, heads: Heads) -> Result<()> {
    let dim = heads.key_dim;
    let mut paging = Paging::new(script, &[68, 2])?;
    let frequencies = rowwise::frequencies(script, dim / 4)?;
    let angles = script.add(op::Angles::new(1.0), &[paging.positions, frequencies])?;
    let [query_cols, key_cols, value_cols] = heads.cols();
    let mut placed = |cols| {
        let x = script.floats(cols, 2.0)?;
        let normed = norm(script, x, dim)?;
        script.add(op::Rope::new(dim, Pairing::Halves), &[normed, angles])
    };
    let qkv = [placed(query_cols)?, placed(key_cols)?, script.floats(value_cols, 1.0)?];
    let attended = paging.attend(script, heads, qkv, None)?;
    let result = rotate(script, attended, 1 << query_cols.trailing_zeros())?;

    for counts in [&[1][..], &[1], &[61], &[1], &[1], &[0, 1], &[1, 1], &[2]] {
        let sequences = script.sequences(counts, false);
        let run = paging.extend(script.batch(sequences), Reach::Causal);
        script.run(run);
    }
    let is_quantized = heads.pool_types.iter().any(|pool| pool.is_quantized());
    script.check_within(result, if is_quantized { 3e-2 } else { 5e-3 })
}
