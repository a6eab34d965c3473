//! Rounding with error feedback: block by block and column by column, each making up for the errors before it.
//!
//! A row's error `e` costs `|e·L|²`, where `L·Lᵀ` is the moments of the inputs. `L` is lower triangular, so going from
//! the last column to the first, each choice settles one term of that sum. This is GPTQ, in the form of LDLQ. With a
//! [`Coupling`], rows make up for each other's errors too. Coordinate descent then revisits every choice.

mod coupling;
mod descent;
mod fitted;
mod search;

use brisq_quant::Grid;
use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::solve_upper_triangular_in_place;
use faer::{Accum, Mat, MatMut, MatRef, Par};
use tensor_ir::DType;

pub(crate) use self::coupling::Coupling;
use self::fitted::Fitting;
use self::search::Search;
use crate::centring;
use crate::error::Result;
use crate::moments::{Doubt, Spread};

/// The rows that are rounded side by side, with no feedback among them.
const LANES: usize = 32;

/// What errors cost, for one length of blocks.
pub(crate) struct Metric {
    /// The column at each place. Blocks stay whole, and those with strong inputs come last, to be rounded first.
    order: Vec<usize>,
    /// `L`, in its lower triangle.
    factor: Mat<f32>,
    /// The moments of the inputs as the stored weights will meet them, which is after any centring.
    moments: Mat<f32>,
    /// Whether the inputs will be [centred](crate::centring).
    is_centred: bool,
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

/// One block of columns, as it is rounded in some rows.
#[derive(Default)]
struct Rounded {
    /// One for each row.
    grids: Vec<Grid>,
    /// Row by row, in the order of the stored block.
    codes: Vec<u8>,
    /// What those codes decode to.
    values: Vec<f32>,
}

enum Rounder<'a> {
    Search(Search<'a>),
    Fitting(Fitting<'a>),
}

impl<'a> Rounder<'a> {
    fn new(dtype: DType, block: &'a Block<'a>, is_centred: bool) -> Self {
        Search::of(dtype, block, is_centred).map_or_else(|| Self::Fitting(Fitting::new(dtype, block)), Self::Search)
    }

    /// Replaces up to [`LANES`] rows of `values` with the weights that act in their place.
    fn round(&self, values: MatMut<'_, f32>, rounded: &mut Rounded) -> Result<()> {
        match self {
            Self::Search(search) => search.round(values, rounded),
            Self::Fitting(fitting) => fitting.round(values, rounded),
        }
    }
}

impl Metric {
    pub(crate) fn new(spread: &Spread, block_len: usize, doubt: Doubt, is_centred: bool) -> Option<Self> {
        let mut blocks: Vec<Vec<usize>> =
            (0..spread.width()).step_by(block_len).map(|start| (start..start + block_len).collect()).collect();
        for block in blocks.iter_mut() {
            block.sort_by(|&a, &b| spread.energy(a).total_cmp(&spread.energy(b)));
        }
        let energy = |block: &[usize]| block.iter().map(|&col| spread.energy(col)).sum::<f32>();
        blocks.sort_by(|a, b| energy(a).total_cmp(&energy(b)));
        let order = blocks.concat();
        let (factor, doubt) = spread.factor(&order, doubt)?;
        let mut moments = spread.doubted(&order, doubt);
        if is_centred {
            centring::centre_moments(&mut moments);
        }
        Some(Self { order, factor, moments, is_centred })
    }

    /// Writes the rows of `weights` as `dtype`.
    pub(crate) fn round(
        &self,
        weights: MatRef<'_, f32>,
        dtype: DType,
        coupling: Option<&Coupling>,
        out: &mut [u8],
    ) -> Result<()> {
        let rows = weights.nrows();
        let width = self.order.len();
        let len = dtype.block_len();
        let row_order = coupling.map_or_else(|| Vec::from_iter(0..rows), |coupling| coupling.order().to_vec());
        // A block's weights are replaced by their errors.
        let mut errors = Mat::from_fn(rows, width, |row, place| weights[(row_order[row], self.order[place])]);
        // Those errors times `L`, with a column for each row.
        let mut terms = Mat::zeros(width, rows);
        let mut wanted = Mat::zeros(rows, len);
        let mut blocks = Vec::new();
        for start in (0..width).step_by(len).rev() {
            let (own, below) = self.factor.submatrix(start, start, width - start, len).split_at_row(len);
            matmul(&mut wanted, Accum::Replace, errors.subcols(start + len, below.nrows()), below, 1.0, Par::Seq);
            solve_upper_triangular_in_place(own.transpose(), wanted.transpose_mut(), Par::Seq);
            wanted += errors.subcols(start, len);

            let block = Block { indices: self.indices(start, len), factor: own };
            let (rounded, misses) = round_rows(&Rounder::new(dtype, &block, self.is_centred), &wanted, coupling)?;
            blocks.push(rounded);
            let mut settled = errors.subcols_mut(start, len);
            settled -= &wanted - &misses;
            descent::lower_product(terms.subrows_mut(start, len).transpose_mut(), misses.as_ref(), own);
        }
        blocks.reverse();
        descent::descend(self, &terms, coupling, &mut blocks);

        let row_bytes = out.len() / rows;
        for (block, start) in blocks.iter().zip((0..width).step_by(len)) {
            let at = self.order[start] / len * dtype.block_bytes();
            for ((grid, codes), row) in block.grids.iter().zip(block.codes.chunks_exact(len)).zip(&row_order) {
                grid.write(codes, &mut out[row * row_bytes + at..][..dtype.block_bytes()]);
            }
        }
        Ok(())
    }

    /// The index within the stored block of each of a block's places.
    fn indices(&self, start: usize, len: usize) -> Vec<usize> {
        self.order[start..][..len].iter().map(|col| col % len).collect()
    }
}

/// Rounds one block of every row, and also gives what each row then lacks of `wanted`.
fn round_rows(rounder: &Rounder<'_>, wanted: &Mat<f32>, coupling: Option<&Coupling>) -> Result<(Rounded, Mat<f32>)> {
    let mut rounded = Rounded::default();
    let mut misses = wanted.clone();
    for first in (0..wanted.nrows()).step_by(LANES) {
        let count = LANES.min(wanted.nrows() - first);
        let mut values = wanted.subrows(first, count).to_owned();
        if let Some(coupling) = coupling {
            matmul(&mut values, Accum::Add, coupling.pulls(first, count), misses.subrows(0, first), 1.0, Par::Seq);
        }
        rounder.round(values.as_mut(), &mut rounded)?;
        let mut own = misses.subrows_mut(first, count);
        own -= &values;
    }
    Ok((rounded, misses))
}

#[cfg(test)]
mod tests;
