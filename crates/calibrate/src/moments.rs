//! Sums over the calibration tokens, and what follows from them: the weights to aim at, and how to weigh errors.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::matmul;
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::linalg::triangular_solve::{solve_lower_triangular_in_place, solve_upper_triangular_in_place};
use faer::{Accum, Mat, MatRef, Par};
use rayon::prelude::*;

use crate::weights::TASK_ROWS;

/// The columns of a sum that one task adds to.
const PANEL: usize = 256;

/// With `x` a token's input in the rounded model, and `z` what the float model wants made of it.
pub(crate) struct Moments {
    /// `Σ x·xᵀ`, of which only the lower triangle is kept until [`Moments::finish`].
    inputs: Mat<f32>,
    /// `Σ x·zᵀ`.
    wanted: Mat<f32>,
}

/// The second moments of a stage's input.
pub(crate) struct Spread {
    observed: Mat<f32>,
    /// The moments if the unrotated channels were independent. That of `i` with `i ^ k` is then the same for every `i`
    /// in a block of the rotation, so there is a row for each block and a column for each `k`.
    independent: Mat<f32>,
    mean: f32,
}

impl Moments {
    pub(crate) fn new(inputs: usize, wanted: usize) -> Self {
        Self { inputs: Mat::zeros(inputs, inputs), wanted: Mat::zeros(inputs, wanted) }
    }

    /// Both have one row for each token.
    pub(crate) fn add(&mut self, x: &[f32], z: &[f32]) {
        let width = self.inputs.nrows();
        let tokens = x.len() / self.inputs.nrows();
        let x = MatRef::from_column_major_slice(x, width, tokens);
        let z = MatRef::from_column_major_slice(z, self.wanted.ncols(), tokens);
        let inputs = self.inputs.par_col_chunks_mut(PANEL).with_max_len(1).enumerate();
        inputs.for_each(|(panel, sums)| {
            let start = panel * PANEL;
            let len = sums.ncols();
            let (diagonal, below) = sums.subrows_mut(start, width - start).split_at_row_mut(len);
            let (own, later) = x.subrows(start, width - start).split_at_row(len);
            let lower = BlockStructure::TriangularLower;
            let full = BlockStructure::Rectangular;
            let across = transposed(own);
            triangular::matmul(diagonal, lower, Accum::Add, own, full, &across, full, 1.0, Par::Seq);
            matmul(below, Accum::Add, later, &across, 1.0, Par::Seq);
        });
        let wanted = self.wanted.par_col_chunks_mut(PANEL).zip(z.par_row_chunks(PANEL));
        wanted.for_each(|(sums, z)| {
            matmul(sums, Accum::Add, x, transposed(z), 1.0, Par::Seq);
        });
    }

    /// The spread of inputs that were rotated in blocks of `block`, and `Σ x·zᵀ`. Nothing if a sum is not finite.
    pub(crate) fn finish(self, block: usize) -> Option<(Spread, Mat<f32>)> {
        let mut observed = self.inputs;
        let width = self.wanted.nrows();
        for start in (0..width).step_by(64) {
            for row in 0..width.min(start + 64) {
                for col in start.max(row + 1)..width.min(start + 64) {
                    observed[(row, col)] = observed[(col, row)];
                }
            }
        }
        let independent = Mat::from_fn(width / block, block, |run, k| {
            (run * block..(run + 1) * block).map(|i| observed[(i ^ k, i)]).sum::<f32>() / block as f32
        });
        let mean = independent.col(0).sum() / independent.nrows() as f32;
        let spread = Spread { observed, independent, mean: if mean == 0.0 { 1.0 } else { mean } };
        (mean.is_finite() && self.wanted.is_all_finite()).then_some((spread, self.wanted))
    }
}

/// Zeros, in columns that don't lie a power of two apart. faer reads a product's right side in place, and is three times
/// slower when all of a row falls into one set of the cache.
fn padded(rows: usize, cols: usize) -> Mat<f32> {
    let mut matrix = Mat::zeros(rows + 16, cols);
    matrix.truncate(rows, cols);
    matrix
}

/// A copy, since a product reads it faster than a transposed view.
fn transposed(matrix: MatRef<'_, f32>) -> Mat<f32> {
    let mut copy = padded(matrix.ncols(), matrix.nrows());
    for (token, values) in matrix.col_iter().enumerate() {
        copy.row_mut(token).copy_from(values.transpose());
    }
    copy
}

/// How much of two plain guesses is added to observed moments, which a few thousand tokens leave noisy.
#[derive(Clone, Copy)]
pub(crate) struct Doubt {
    /// That channels are independent.
    pub(crate) independent: f32,
    /// That they are all alike too.
    pub(crate) alike: f32,
}

impl Doubt {
    pub(crate) const OF_ERRORS: Self = Self { independent: 0.5, alike: 0.02 };
    /// A table's rows also enter the model, where feedback would only add to their errors.
    pub(crate) const OF_TABLES: Self = Self { independent: 0.5, alike: 0.1 };
    const OF_INPUT_FITS: Self = Self { independent: 0.1, alike: 0.02 };
    const OF_OUTPUT_FITS: Self = Self { independent: 0.4, alike: 0.05 };
}

impl Spread {
    pub(crate) fn width(&self) -> usize {
        self.observed.nrows()
    }

    pub(crate) fn energy(&self, col: usize) -> f32 {
        self.observed[(col, col)]
    }

    /// `L`, in whose lower triangle `L·Lᵀ` is the doubted moments of the columns in `order`.
    pub(crate) fn factor(&self, order: &[usize], doubt: Doubt) -> Option<Mat<f32>> {
        let width = order.len();
        let block = self.independent.ncols();
        let scratch = cholesky_in_place_scratch::<f32>(width, Par::Seq, Default::default());
        let mut factor = padded(width, width);
        // Rounding can leave nearly singular moments indefinite.
        [1.0, 10.0, 100.0].into_iter().find(|raised| {
            factor.par_col_iter_mut().zip(order).enumerate().for_each(|(at, (column, &j))| {
                for (entry, &i) in column.iter_mut().zip(order).skip(at) {
                    let guess = if i ^ j < block { self.independent[(j / block, i ^ j)] } else { 0.0 };
                    let ridge = if i == j { raised * doubt.alike * self.mean } else { 0.0 };
                    *entry = self.observed[(i, j)] + doubt.independent * guess + ridge;
                }
            });
            let mut memory = MemBuffer::new(scratch);
            let stack = MemStack::new(&mut memory);
            cholesky_in_place(factor.as_mut(), Default::default(), Par::Seq, stack, Default::default()).is_ok()
        })?;
        Some(factor)
    }

    /// The change to `start` that best makes `z` of `x` by ridge regression, where `wanted` is `Σ x·zᵀ`. Both have
    /// a column for each value of `z`. With no `start`, it is the identity.
    pub(crate) fn regress(&self, mut wanted: Mat<f32>, start: Option<MatRef<'_, f32>>) -> Option<Mat<f32>> {
        let doubt = if start.is_some() { Doubt::OF_OUTPUT_FITS } else { Doubt::OF_INPUT_FITS };
        let factor = self.factor(&Vec::from_iter(0..self.width()), doubt)?;
        wanted.par_col_chunks_mut(TASK_ROWS).enumerate().for_each(|(task, mut missed)| {
            let first = task * TASK_ROWS;
            let len = missed.ncols();
            match start {
                Some(start) => {
                    matmul(missed.as_mut(), Accum::Add, &self.observed, start.subcols(first, len), -1.0, Par::Seq)
                }
                None => missed -= self.observed.subcols(first, len),
            }
            solve_lower_triangular_in_place(factor.as_ref(), missed.as_mut(), Par::Seq);
            solve_upper_triangular_in_place(factor.transpose(), missed, Par::Seq);
        });
        Some(wanted)
    }
}
