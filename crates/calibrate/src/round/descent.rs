//! Coordinate descent: each weight in turn takes its best code, given all the others. Feedback chose that code before
//! the later errors were known. GuidedQuant (Kim et al., 2025) does the same.

use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::{Accum, ColMut, Mat, MatMut, MatRef, Par};

use super::{Coupling, Metric, Rounded};
use crate::centring;
use crate::vectors::add_scaled;

const PASSES: usize = 2;

/// Sets `product` to `left` times the lower triangle of `lower`.
pub(super) fn lower_product(product: MatMut<'_, f32>, left: MatRef<'_, f32>, lower: MatRef<'_, f32>) {
    let full = BlockStructure::Rectangular;
    let triangle = BlockStructure::TriangularLower;
    triangular::matmul(product, full, Accum::Replace, left, full, lower, triangle, 1.0, Par::Seq);
}

/// `terms` has a column for each row: its errors times the metric's factor.
pub(super) fn descend(metric: &Metric, terms: &Mat<f32>, coupling: Option<&Coupling>, blocks: &mut [Rounded]) {
    // A column for each row, with half the fall in that row's own cost as each stored weight grows.
    let mut slopes = Mat::zeros(terms.nrows(), terms.ncols());
    let full = BlockStructure::Rectangular;
    let triangle = BlockStructure::TriangularLower;
    triangular::matmul(&mut slopes, full, Accum::Replace, &metric.factor, triangle, terms, full, 1.0, Par::Seq);
    if metric.is_centred {
        for row in 0..slopes.ncols() {
            centring::centre(slopes.col_as_slice_mut(row));
        }
    }
    let len = slopes.nrows() / blocks.len();
    for _ in 0..PASSES {
        for (index, block) in blocks.iter_mut().enumerate().rev() {
            improve(metric, index * len..(index + 1) * len, &mut slopes, coupling, block);
        }
    }
}

/// Goes through one block of every row.
fn improve(
    metric: &Metric,
    places: Range<usize>,
    slopes: &mut Mat<f32>,
    coupling: Option<&Coupling>,
    block: &mut Rounded,
) {
    let len = places.len();
    let indices = metric.indices(places.start, len);
    let inverse_curvatures = Vec::from_iter(places.clone().map(|place| metric.moments[(place, place)].recip()));
    // A copy that fits the cache, since each row reads all the others.
    let mut own_slopes = slopes.subrows(places.start, len).to_owned();
    let mut pulls = vec![0.0; len];
    for (row, grid) in block.grids.iter().enumerate() {
        let codes = &mut block.codes[row * len..][..len];
        let values = &mut block.values[row * len..][..len];
        match coupling {
            Some(coupling) => {
                let sum = ColMut::from_slice_mut(&mut pulls);
                matmul(sum, Accum::Replace, &own_slopes, coupling.shares(row), 1.0, Par::Seq);
            }
            None => pulls.copy_from_slice(own_slopes.col_as_slice(row)),
        }
        for (place, &index) in indices.iter().enumerate().rev() {
            let value = values[index];
            let (code, best) = grid.round(index, value + pulls[place] * inverse_curvatures[place]);
            if best != value {
                codes[index] = code;
                values[index] = best;
                let moments = metric.moments.col_as_slice(places.start + place);
                add_scaled(&mut pulls, value - best, &moments[places.clone()]);
                add_scaled(own_slopes.col_as_slice_mut(row), value - best, &moments[places.clone()]);
                add_scaled(slopes.col_as_slice_mut(row), value - best, moments);
            }
        }
    }
}
