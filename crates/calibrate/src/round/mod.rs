//! Rounding with error feedback: block by block and column by column, each making up for the errors before it.
//!
//! A row's error `e` costs `|e·L|²`, where `L·Lᵀ` is the moments of the inputs. `L` is lower triangular, so going from
//! the last column to the first, each choice settles one term of that sum. This is GPTQ, in the form of LDLQ.

mod fitted;
mod search;

use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::solve_upper_triangular_in_place;
use faer::{Accum, Mat, MatRef, Par};
use tensor_ir::DType;

use self::search::Search;
use crate::error::Result;
use crate::moments::{Doubt, Spread};

/// What errors cost, for one length of blocks.
pub(crate) struct Metric {
    /// The column at each place. Blocks stay whole, and those with strong inputs come last, to be rounded first.
    order: Vec<usize>,
    factor: Mat<f32>,
}

/// One block's share of the metric.
struct Block<'a> {
    /// The index within the stored block of each place.
    indices: Vec<usize>,
    /// Lower triangular.
    factor: MatRef<'a, f32>,
}

impl Block<'_> {
    /// How far an error at `place` moves what is wanted at the earlier place `to`.
    fn pull(&self, place: usize, to: usize) -> f32 {
        self.factor[(place, to)] / self.factor[(to, to)]
    }
}

impl Metric {
    pub(crate) fn new(spread: &Spread, block_len: usize, doubt: Doubt) -> Option<Self> {
        let mut blocks: Vec<Vec<usize>> =
            (0..spread.width()).step_by(block_len).map(|start| (start..start + block_len).collect()).collect();
        for block in blocks.iter_mut() {
            block.sort_by(|&a, &b| spread.energy(a).total_cmp(&spread.energy(b)));
        }
        let energy = |block: &[usize]| block.iter().map(|&col| spread.energy(col)).sum::<f32>();
        blocks.sort_by(|a, b| energy(a).total_cmp(&energy(b)));
        let order = blocks.concat();
        Some(Self { factor: spread.factor(&order, doubt)?, order })
    }

    /// Writes the rows of `weights` as `dtype`. `is_centred` says that the inputs will be [centred](crate::centring).
    pub(crate) fn round(&self, weights: MatRef<'_, f32>, dtype: DType, is_centred: bool, out: &mut [u8]) -> Result<()> {
        let rows = weights.nrows();
        let width = self.order.len();
        let len = dtype.block_len();
        // A block's weights are replaced by their errors.
        let mut errors = Mat::from_fn(rows, width, |row, place| weights[(row, self.order[place])]);
        let mut wanted = Mat::zeros(rows, len);
        let search = Search::of(dtype, is_centred);
        for start in (0..width).step_by(len).rev() {
            let (own, below) = self.factor.submatrix(start, start, width - start, len).split_at_row(len);
            matmul(&mut wanted, Accum::Replace, errors.subcols(start + len, below.nrows()), below, 1.0, Par::Seq);
            solve_upper_triangular_in_place(own.transpose(), wanted.transpose_mut(), Par::Seq);
            wanted += errors.subcols(start, len);

            let block =
                Block { indices: self.order[start..][..len].iter().map(|col| col % len).collect(), factor: own };
            let at = self.order[start] / len * dtype.block_bytes();
            let stored = out.chunks_exact_mut(out.len() / rows).map(|row| &mut row[at..][..dtype.block_bytes()]);
            match &search {
                Some(search) => search.round(&block, wanted.as_mut(), stored)?,
                None => fitted::round(dtype, &block, wanted.as_mut(), stored)?,
            }
            let mut settled = errors.subcols_mut(start, len);
            settled -= &wanted;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::moments::Moments;

    const WIDTH: usize = 256;

    fn normal(random: &mut fastrand::Rng) -> f32 {
        (0..12).map(|_| random.f32()).sum::<f32>() - 6.0
    }

    /// The share of the products' energy that rounding loses, for inputs whose neighbours correlate by `likeness`.
    fn loss(dtype: DType, likeness: f32, is_centred: bool) -> f32 {
        let mut random = fastrand::Rng::with_seed(7);
        let mut inputs: Vec<f32> = (0..4096 * WIDTH).map(|_| normal(&mut random)).collect();
        for at in 1..inputs.len() {
            inputs[at] += likeness * inputs[at - 1];
        }
        let mut moments = Moments::new(WIDTH, 0);
        moments.add(&inputs, &[]);
        let metric =
            Metric::new(&moments.finish(1).unwrap().0, dtype.block_len(), Doubt { independent: 0.0, alike: 0.01 });

        // An odd number of rows, one of them zero.
        let weights = Mat::from_fn(45, WIDTH, |row, _| if row == 3 { 0.0 } else { normal(&mut random) });
        let mut bytes = vec![0; dtype.bytes_for(45 * WIDTH).unwrap()];
        metric.unwrap().round(weights.as_ref(), dtype, is_centred, &mut bytes).unwrap();
        let stored = brisq_quant::decode_to_vec(dtype, &bytes).unwrap();
        assert!(stored[3 * WIDTH..4 * WIDTH].iter().all(|&weight| weight == 0.0));

        let exact = &weights * MatRef::from_column_major_slice(&inputs, WIDTH, 4096);
        if is_centred {
            crate::centring::centre(&mut inputs);
        }
        let rounded =
            MatRef::from_row_major_slice(&stored, 45, WIDTH) * MatRef::from_column_major_slice(&inputs, WIDTH, 4096);
        (&rounded - &exact).squared_norm_l2() / exact.squared_norm_l2()
    }

    #[test]
    fn unrelated_inputs_cost_what_theory_says() {
        // For a normal distribution the best two levels lose 1 - 2/π, and the best four 0.1175 (Max, 1960).
        assert!((loss(DType::Q1_0, 0.0, false) - 0.3634).abs() < 0.02);
        let lopsided = loss(DType::Q2_0, 0.0, false);
        let centred = loss(DType::Q2_0, 0.0, true);
        assert!(centred < 0.1175 && (0.11..0.13).contains(&lopsided), "{centred} {lopsided}");
    }

    #[test]
    fn feedback_makes_use_of_related_inputs() {
        // Each input then has only 1 - 0.9² of its variance to itself.
        for dtype in [DType::Q2_0, DType::Q4_0, DType::Q2_K, DType::Q3_K, DType::Q4_K, DType::IQ4_XS] {
            let related = loss(dtype, 0.9, false);
            let unrelated = loss(dtype, 0.0, false);
            assert!(related < 0.6 * unrelated, "{dtype}: {related} against {unrelated}");
        }
    }
}
