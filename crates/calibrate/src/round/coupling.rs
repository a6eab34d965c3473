//! How the errors of neighbouring rows add up in the loss, as in YAQA (Tseng et al., 2025).
//!
//! With `G` the second moments of the loss's gradient by those rows' results, and `H` those of the inputs, errors `E`
//! cost `trace(Eᵀ·G·E·H)`. So a row can make up for a part of the errors of the rows that were rounded before it.

use faer::linalg::solvers::Solve;
use faer::{ColRef, Mat, MatRef, Side};

use super::LANES;
use crate::moments::Doubt;

const DOUBT: Doubt = Doubt { independent: 0.35, alike: 0.08 };

pub(crate) struct Coupling {
    /// The row at each place. Rows that are rounded side by side are far apart, since neighbours have most in common.
    order: Vec<usize>,
    /// `G`, with a column for each place that is divided by its own entry.
    shares: Mat<f32>,
    /// How far the misses of earlier groups of [`LANES`] move what is wanted of a row.
    pulls: Mat<f32>,
    /// The share of the errors' cost that is left.
    pub(crate) remainder: f32,
}

impl Coupling {
    /// Nothing if the `moments` of the gradients say nothing.
    pub(crate) fn new(moments: MatRef<'_, f32>) -> Option<Self> {
        let rows = moments.nrows();
        let groups = rows.div_ceil(LANES);
        let order = Vec::from_iter((0..groups).flat_map(|group| (group..rows).step_by(groups)));
        let mean = moments.diagonal().column_vector().sum() / rows as f32;
        if !mean.is_normal() {
            return None;
        }
        let doubted = Mat::from_fn(rows, rows, |i, j| {
            let entry = moments[(order[i], order[j])] / mean;
            if i == j { entry * (1.0 + DOUBT.independent) + DOUBT.alike } else { entry }
        });

        let mut pulls = Mat::zeros(rows, rows);
        let mut cancelled = 0.0;
        for first in (0..rows).step_by(LANES) {
            // The rows from here on are still free, and move so as to cancel the earlier ones best.
            let count = LANES.min(rows - first);
            let free = doubted.submatrix(first, first, rows - first, rows - first).llt(Side::Lower).ok()?;
            let moves = free.solve(doubted.submatrix(first, 0, rows - first, first));
            pulls.submatrix_mut(first, 0, count, first).copy_from(moves.subrows(0, count));
            for place in first.saturating_sub(LANES)..first {
                cancelled += moves.col(place).transpose() * doubted.col(place).subrows(first, rows - first);
            }
        }
        let whole = doubted.diagonal().column_vector().sum();
        let shares = Mat::from_fn(rows, rows, |i, j| doubted[(i, j)] / doubted[(j, j)]);
        Some(Self { order, shares, pulls, remainder: 1.0 - cancelled / whole })
    }

    pub(super) fn order(&self) -> &[usize] {
        &self.order
    }

    /// For `count` rows from the place `first`, the factors on the misses of all rows before them.
    pub(super) fn pulls(&self, first: usize, count: usize) -> MatRef<'_, f32> {
        self.pulls.submatrix(first, 0, count, first)
    }

    /// How much every row's error counts for the row at `place`, whose own counts once.
    pub(super) fn shares(&self, place: usize) -> ColRef<'_, f32> {
        self.shares.col(place)
    }
}
