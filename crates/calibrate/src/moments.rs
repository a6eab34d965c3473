//! Sums over the calibration tokens, and what follows from them: the weights to aim at, and how to weigh errors.

use brisq_formats::Tensor;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::{solve_lower_triangular_in_place, solve_upper_triangular_in_place};
use faer::{Accum, Mat, MatMut, MatRef, Par, unzip, zip};
use rayon::prelude::*;
use tensor_ir::{DType, Device, Op};

use crate::compute::{Operand, compute};
use crate::error::Result;
use crate::rows::{decoded, encoded, transposed};
use crate::vectors::scale;
use crate::weights::TASK_ROWS;

/// The columns of a sum that one product adds to.
const PANEL: usize = 256;

/// The tokens that are gathered for one product.
const BATCH: usize = 2048;

/// What the inputs are rounded to for that product. Four bits would be faster, but too noisy beside strong channels.
const PRECISION: DType = DType::Q8_0;

/// What the largest input of a batch becomes, at most.
const PEAK: f32 = 32_768.0;

/// With `x` a token's input in the rounded model, and `z` what the float model wants made of it.
///
/// The sums are products over the tokens, which the backend's integer kernels take faster than any in F32.
pub(crate) struct Moments {
    /// `Σ x·xᵀ`, of which only the lower triangle is kept until [`Moments::finish`].
    inputs: Mat<f32>,
    /// `Σ x·zᵀ`.
    wanted: Mat<f32>,
    /// The rows of `x` and of `z` that aren't in the sums yet.
    pending_inputs: Vec<f32>,
    pending_wanted: Vec<f32>,
    /// Rounding would hide an input that is no number.
    is_finite: bool,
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
        Self {
            inputs: Mat::zeros(inputs, inputs),
            wanted: Mat::zeros(inputs, wanted),
            pending_inputs: Vec::new(),
            pending_wanted: Vec::new(),
            is_finite: true,
        }
    }

    /// Both have one row for each token. [`Moments::flush`] must follow the last call.
    pub(crate) fn add(&mut self, device: &Device, x: &[f32], z: &[f32]) -> Result<()> {
        self.is_finite &= x.iter().chain(z).all(|value| value.is_finite());
        self.pending_inputs.extend(x);
        self.pending_wanted.extend(z);
        if self.pending_inputs.len() >= BATCH * self.inputs.nrows() { self.flush(device) } else { Ok(()) }
    }

    pub(crate) fn flush(&mut self, device: &Device) -> Result<()> {
        let width = self.inputs.nrows();
        let wanted_width = self.wanted.ncols();
        let x = &mut self.pending_inputs;
        let z = &mut self.pending_wanted;
        let tokens = (x.len() / width).next_multiple_of(PRECISION.block_len());
        if tokens == 0 {
            return Ok(());
        }
        x.resize(tokens * width, 0.0);
        z.resize(tokens * wanted_width, 0.0);
        // Small inputs would get subnormal scales, so all are magnified by a power of two.
        let largest = x.iter().fold(1e-12, |largest: f32, value| largest.max(value.abs()));
        let gain = (PEAK / largest).log2().floor().exp2();
        scale(x, gain);
        scale(z, gain);
        let channels = encoded(PRECISION, &transposed(x, width), tokens)?;
        let channel_bytes = channels.len() / width;
        let add_product = |sums: MatMut<'_, f32>, left: &[u8], right: &[f32]| -> Result<()> {
            let left = Tensor::from_bytes(PRECISION, &[tokens, sums.nrows()], left.to_vec())?;
            let product = compute(device, Op::MatMul, sums.ncols(), &[Operand::Floats(right), Operand::Weight(&left)])?;
            let product = MatRef::from_column_major_slice(&product, sums.nrows(), sums.ncols());
            let factor = gain.powi(-2);
            zip!(sums, product).for_each(|unzip!(sum, term)| *sum += factor * term);
            Ok(())
        };

        for start in (0..width).step_by(PANEL) {
            let len = PANEL.min(width - start);
            let later = &channels[start * channel_bytes..];
            let own = decoded(PRECISION, &later[..len * channel_bytes], tokens)?;
            add_product(self.inputs.submatrix_mut(start, start, width - start, len), later, &own)?;
        }
        if wanted_width > 0 {
            add_product(self.wanted.as_mut(), &channels, &transposed(z, wanted_width))?;
        }
        x.clear();
        z.clear();
        Ok(())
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
        (self.is_finite && mean.is_finite() && self.wanted.is_all_finite()).then_some((spread, self.wanted))
    }
}

/// Zeros, in columns that don't lie a power of two apart. faer reads a product's right side in place, and is three times
/// slower when all of a row falls into one set of the cache.
fn padded(rows: usize, cols: usize) -> Mat<f32> {
    let mut matrix = Mat::zeros(rows + 16, cols);
    matrix.truncate(rows, cols);
    matrix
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

    /// The moments of the columns in `order`, with the guesses that `doubt` asks for.
    pub(crate) fn doubted(&self, order: &[usize], doubt: Doubt) -> Mat<f32> {
        let block = self.independent.ncols();
        let mut moments = padded(order.len(), order.len());
        moments.par_col_iter_mut().zip(order).for_each(|(column, &j)| {
            let observed = self.observed.col_as_slice(j);
            for (entry, &i) in column.iter_mut().zip(order) {
                let guess = if i ^ j < block { self.independent[(j / block, i ^ j)] } else { 0.0 };
                let ridge = if i == j { doubt.alike * self.mean } else { 0.0 };
                *entry = observed[i] + doubt.independent * guess + ridge;
            }
        });
        moments
    }

    /// `L`, in whose lower triangle `L·Lᵀ` is the [doubted](Self::doubted) moments, and the doubt that this took.
    pub(crate) fn factor(&self, order: &[usize], doubt: Doubt) -> Option<(Mat<f32>, Doubt)> {
        let scratch = cholesky_in_place_scratch::<f32>(order.len(), Par::Seq, Default::default());
        // Rounding can leave nearly singular moments indefinite.
        [1.0, 10.0, 100.0].into_iter().find_map(|raised| {
            let doubt = Doubt { alike: raised * doubt.alike, ..doubt };
            let mut factor = self.doubted(order, doubt);
            let mut memory = MemBuffer::new(scratch);
            let stack = MemStack::new(&mut memory);
            cholesky_in_place(factor.as_mut(), Default::default(), Par::Seq, stack, Default::default()).ok()?;
            Some((factor, doubt))
        })
    }

    /// The change to `start` that best makes `z` of `x` by ridge regression, where `wanted` is `Σ x·zᵀ`. Both have
    /// a column for each value of `z`. With no `start`, it is the identity.
    pub(crate) fn regress(&self, mut wanted: Mat<f32>, start: Option<MatRef<'_, f32>>) -> Option<Mat<f32>> {
        let doubt = if start.is_some() { Doubt::OF_OUTPUT_FITS } else { Doubt::OF_INPUT_FITS };
        let (factor, _) = self.factor(&Vec::from_iter(0..self.width()), doubt)?;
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

#[cfg(test)]
mod tests {
    use super::*;

    fn summed(inputs: &[f32]) -> Option<(Spread, Mat<f32>)> {
        let device = brisq_cpu::plugin().open(0, &[]).unwrap();
        let mut moments = Moments::new(300, 300);
        for rows in inputs.chunks(900 * 300) {
            moments.add(&device, rows, rows).unwrap();
        }
        moments.flush(&device).unwrap();
        moments.finish(1)
    }

    #[test]
    fn sums_hold_for_inputs_of_any_size_but_not_for_a_nan() {
        let mut random = fastrand::Rng::with_seed(1);
        for size in [1e-7, 1.0, 1e7] {
            let mut inputs = Vec::from_iter((0..3001 * 300).map(|_| size * (random.f32() - 0.3)));
            let (spread, wanted) = summed(&inputs).unwrap();
            let x = MatRef::from_column_major_slice(&inputs, 300, 3001);
            let exact = x * x.transpose();
            for sums in [spread.observed, wanted] {
                assert!((sums - &exact).norm_max() < 1e-3 * exact.norm_max(), "{size}");
            }
            inputs[1234] = f32::NAN;
            assert!(summed(&inputs).is_none());
        }
    }
}
