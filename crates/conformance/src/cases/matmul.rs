//! Matmuls and lookups, for every type of weight.

use tensor_ir::op::{self, NormKind};
use tensor_ir::{DType, Op, Result, Value};

use super::Suite;
use crate::random::Random;
use crate::script::{MAX_TOKENS, Script};
use crate::weights;

pub(super) fn weight_types() -> impl Iterator<Item = DType> {
    DType::ALL.iter().copied().filter(|&dtype| dtype != DType::I32)
}

/// The length of the smallest odd number of blocks that holds `at_least` values.
pub(super) fn odd_blocks(dtype: DType, at_least: usize) -> usize {
    (at_least.div_ceil(dtype.block_len()) | 1) * dtype.block_len()
}

pub(super) fn add(suite: &mut Suite<'_>) {
    for dtype in weight_types() {
        let block = dtype.block_len();
        let shapes: [(usize, usize, &[usize]); 5] = [
            (1, block, &[1, 2, 37]),
            (17, odd_blocks(dtype, (2 * block).max(90)), &[1, 0, 2, 3, 4, 5, 6, 7, 8, 13, 37]),
            (67, odd_blocks(dtype, 150), &[1, 150, 3]),
            (333, (2 * block).clamp(64, 256), &[1, 2, 13]),
            (48, odd_blocks(dtype, 1025), &[1, 3, 16]),
        ];
        for (rows, cols, token_counts) in shapes {
            suite.case(format!("matmul/{dtype}/{rows}x{cols}"), |script| {
                product(script, (dtype, rows, cols), token_counts, move |random| random.floats(cols, -1.0, 1.0))
            });
        }
        let cols = 1280;
        suite.case(format!("matmul/{dtype}/extremes"), |script| {
            let mut kinds = (0..6).cycle();
            let row = move |random: &mut Random| extreme_row(random, cols, kinds.next().unwrap_or_default());
            product(script, (dtype, 17, cols), &[1, 1, 1, 1, 1, 1, 6, 18], row)
        });
        suite.case(format!("matmul/{dtype}/each-weight"), |script| each_weight(script, dtype));
        suite.case(format!("gather/{dtype}/table"), |script| gather(script, dtype, false));
        suite.case(format!("gather/{dtype}/matrix"), |script| gather(script, dtype, true));
    }
    for dtype in [DType::Q2_0, DType::PQ2_0, DType::PTQ1_0, DType::TQ1_0, DType::TQ2_0] {
        suite.case(format!("matmul/{dtype}/trained-ternary"), |script| trained_ternary(script, dtype));
    }
    for dtype in [DType::Q1_0, DType::Q2_0, DType::PQ2_0, DType::Q4_0, DType::Q8_0] {
        suite.case(format!("matmul/{dtype}/prompt"), |script| prompt(script, dtype));
    }
    suite.case("matmul/Q6_K/subnormal", subnormal_scales);
    use DType::*;
    for types in [&[Q1_0, Q1_0, Q1_0][..], &[Q1_0, Q2_0, PQ2_0, Q4_0, Q8_0, F16, BF16, F32], &[Q4_K, Q6_K, Q8_0, Q4_K]]
    {
        let names: Vec<&str> = types.iter().map(|dtype| dtype.name()).collect();
        suite.case(format!("matmul/shared-input/{}", names.join("+")), |script| shared_input(script, types));
    }
}

pub(super) fn product(
    script: &mut Script,
    (dtype, rows, cols): (DType, usize, usize),
    token_counts: &[usize],
    row: impl FnMut(&mut Random) -> Vec<f32> + 'static,
) -> Result<()> {
    let operands = [script.input(DType::F32, cols, row)?, script.weight(dtype, rows, cols)?];
    script.check(Op::MatMul, &operands)?;
    script.run_each(token_counts);
    Ok(())
}

/// A backend may take other kernels for enough rows and tokens.
fn prompt(script: &mut Script, dtype: DType) -> Result<()> {
    product(script, (dtype, 261, 384), &[59], mixed_rows(384))
}

/// Each kind of extreme row in turn, and ordinary ones between them.
fn mixed_rows(cols: usize) -> impl FnMut(&mut Random) -> Vec<f32> + 'static {
    let mut kinds = (0..8).cycle();
    move |random| match kinds.next() {
        Some(kind @ 0..6) => extreme_row(random, cols, kind),
        _ => random.floats(cols, -1.0, 1.0),
    }
}

/// A backend may notice weights that were trained ternary, and take other kernels for enough rows and tokens.
fn trained_ternary(script: &mut Script, dtype: DType) -> Result<()> {
    let (rows, cols) = (261, 384_usize.next_multiple_of(dtype.block_len()));
    let bytes = weights::ternary(&mut script.random, dtype, rows, cols)?;
    let weight = script.weight_of(dtype, rows, cols, &bytes)?;
    let input = script.input(DType::F32, cols, mixed_rows(cols))?;
    script.check(Op::MatMul, &[input, weight])?;
    let ids = script.ids(1, rows)?;
    script.check(Op::Gather, &[weight, ids])?;
    script.run_each(&[1, 3, 37, 59]);
    Ok(())
}

/// Weights of a trained model's size give Q6_K scales below 2⁻¹⁴, which some GPUs' drivers may read as zero.
fn subnormal_scales(script: &mut Script) -> Result<()> {
    const COLS: usize = 1024;
    let input = script.input(DType::F32, COLS, |random| random.floats(COLS, -1.0, 1.0))?;
    let weight = script.projection(DType::Q6_K, 17, COLS)?;
    script.check(Op::MatMul, &[input, weight])?;
    script.run_each(&[1, 37]);
    Ok(())
}

fn extreme_row(random: &mut Random, cols: usize, kind: usize) -> Vec<f32> {
    match kind {
        // With a row of one extreme code, these make the largest integer sums there are.
        0 => vec![random.between(0.5, 2.0); cols],
        1 => vec![-random.between(0.5, 2.0); cols],
        2 => vec![0.0; cols],
        3 => {
            let mut row = random.floats(cols, -1.0, 1.0);
            for magnitude in [300.0, 2e4] {
                row[random.below(cols)] = magnitude * random.sign();
            }
            row
        }
        // An outlier that is alone in its group loosens no bound, so a scale shared with other groups shows.
        4 => [vec![300.0], vec![0.0; 127], random.floats(cols - 128, -1.0, 1.0)].concat(),
        _ => {
            let magnitudes = random.shuffled([0.0, 0.01, 1.0, 50.0].into_iter().cycle().take(cols / 128));
            magnitudes.into_iter().flat_map(|magnitude| random.floats(128, -magnitude, magnitude)).collect()
        }
    }
}

/// Each token has a single activation, so that a weight that is off by one step shows, even of eight bits.
fn each_weight(script: &mut Script, dtype: DType) -> Result<()> {
    let cols = (2 * dtype.block_len()).clamp(64, 256).min(MAX_TOKENS);
    let mut places = (0..cols).cycle();
    product(script, (dtype, 9, cols), &[cols, 1, 1, 2], move |random| {
        let mut row = vec![0.0; cols];
        row[places.next().unwrap_or_default()] = random.between(0.5, 2.0) * random.sign();
        row
    })
}

/// A backend may lay out a matmul's matrix in its own way, and must still find its rows.
fn gather(script: &mut Script, dtype: DType, also_multiplied: bool) -> Result<()> {
    let (rows, cols) = (67, odd_blocks(dtype, (2 * dtype.block_len()).max(50)));
    let table = script.weight(dtype, rows, cols)?;
    let mut every_row = (0..rows as u32).cycle();
    let one = script.input(DType::I32, 1, move |_| every_row.next().into_iter().collect())?;
    for ids in [one, script.ids(2, rows)?] {
        script.check(Op::Gather, &[table, ids])?;
    }
    if also_multiplied {
        let x = script.floats(cols, 1.0)?;
        script.check(Op::MatMul, &[x, table])?;
    }
    script.run_each(&[1, 0, rows]);
    Ok(())
}

/// What a backend may merge into one matmul, with one rounding of the input, and fuse with the norm.
fn shared_input(script: &mut Script, types: &[DType]) -> Result<()> {
    let cols = 512;
    let operands = [script.floats(cols, 1.0)?, script.weight(DType::F32, 1, cols)?];
    let normed = script.add(op::Norm::new(NormKind::Rms, cols, 1e-6), &operands)?;
    let shapes = types.iter().zip([40, 17, 32, 5].into_iter().cycle());
    let matrices: Vec<Value> = shapes.map(|(&dtype, rows)| script.weight(dtype, rows, cols)).collect::<Result<_>>()?;
    for matrix in matrices {
        script.check(Op::MatMul, &[normed, matrix])?;
    }
    script.run_each(&[1, 2, 7, 37]);
    Ok(())
}
