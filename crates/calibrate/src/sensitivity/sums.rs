//! What is summed over the tokens for one matrix, from its inputs and the gradients of its results.

use brisq_formats::Tensor;
use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatRef, Par, Side};
use rayon::prelude::*;

use super::Sensitivity;
use crate::error::Result;
use crate::round::Coupling;
use crate::rows::decoded;
use crate::vectors::{dot, scale};
use crate::weights::TASK_ROWS;

/// The most channels of the input on which the gain from feedback is estimated.
const SAMPLED_CHANNELS: usize = 256;

/// What is added to each of their moments with itself, as a share of the mean.
const RIDGE: f32 = 0.01;

pub(super) struct Sums {
    cols: usize,
    /// The mean square of each row's weights, over all experts.
    row_energies: Vec<f32>,
    /// The cost without feedback.
    cost: f32,
    /// The moments of some channels of the input, with each token weighted by its gradient.
    inputs: Mat<f32>,
    /// The moments of the gradient, for the rows of each task. Experts have none, since each sees too few tokens.
    gradients: Vec<Mat<f32>>,
}

impl Sums {
    pub(super) fn new(matrices: &Tensor, experts: usize) -> Result<Self> {
        let cols = matrices.row_len();
        let rows = matrices.value_count() / cols / experts;
        let mut row_energies = vec![0.0; rows];
        for matrix in matrices.data()?.chunks_exact(matrices.byte_len() / experts) {
            for (energy, row) in row_energies.iter_mut().zip(decoded(matrices.dtype(), matrix, cols)?.chunks(cols)) {
                *energy += dot(row, row) / (cols * experts) as f32;
            }
        }
        let tasks = row_energies.chunks(TASK_ROWS).filter(|_| experts == 1);
        let gradients = tasks.map(|task| Mat::zeros(task.len(), task.len())).collect();
        let channels = cols.min(SAMPLED_CHANNELS);
        let inputs = Mat::zeros(channels, channels);
        Ok(Self { cols, row_energies, cost: 0.0, inputs, gradients })
    }

    /// A token has one row of `inputs` and one of `gradients`, or one for each of its experts.
    pub(super) fn add(&mut self, inputs: &[f32], gradients: &[f32]) {
        let rows = self.row_energies.len();
        let weigh = |gradient: &[f32]| {
            let scaled = Vec::from_iter(gradient.iter().zip(&self.row_energies).map(|(g, energy)| g * energy));
            dot(gradient, &scaled)
        };
        let weights: Vec<f32> = gradients.par_chunks(rows).map(weigh).collect();
        let sharers = weights.len() / (inputs.len() / self.cols);
        let cols = self.cols;
        let input = |index: usize| &inputs[index / sharers * cols..][..cols];
        for (index, weight) in weights.iter().enumerate() {
            self.cost += weight * dot(input(index), input(index));
        }
        let channels = self.inputs.nrows();
        let step = cols / channels;
        let sample = Mat::from_fn(channels, weights.len(), |channel, index| {
            // The remainder keeps the sample off any pattern that a rotation has.
            input(index)[channel * step + channel % step] * weights[index].sqrt()
        });
        matmul(&mut self.inputs, Accum::Add, &sample, sample.transpose(), 1.0, Par::Seq);

        if self.gradients.is_empty() {
            return;
        }
        // A few tokens have most of the gradient, and would be too small a sample. So each counts by its root.
        let mut tempered = gradients.to_vec();
        tempered.par_chunks_mut(rows).for_each(|gradient| {
            scale(gradient, dot(gradient, gradient).max(f32::MIN_POSITIVE).powf(-0.25));
        });
        let tempered = MatRef::from_column_major_slice(&tempered, rows, gradients.len() / rows);
        self.gradients.par_iter_mut().zip(tempered.par_row_chunks(TASK_ROWS)).for_each(|(sums, own)| {
            let own = own.to_owned();
            matmul(sums, Accum::Add, &own, own.transpose(), 1.0, Par::Seq);
        });
    }

    pub(super) fn finish(self, tokens: usize) -> Sensitivity {
        let coupled = |moments: &Mat<f32>| Coupling::new(moments.as_ref()).map_or(1.0, |coupling| coupling.remainder);
        let tasks = self.gradients.len();
        let by_rows = if tasks == 0 { 1.0 } else { self.gradients.iter().map(coupled).sum::<f32>() / tasks as f32 };
        let by_columns = remainder(&self.inputs).unwrap_or(1.0);
        Sensitivity { cost: self.cost * by_rows * by_columns / (2 * tokens) as f32, gradient_moments: self.gradients }
    }
}

/// The share of the errors' cost that feedback between columns leaves: the variance that a channel has to itself.
fn remainder(moments: &Mat<f32>) -> Option<f32> {
    let channels = moments.nrows();
    let mean = moments.diagonal().column_vector().sum() / channels as f32;
    let ridge = |i, j| if i == j { RIDGE } else { 0.0 };
    let damped = Mat::from_fn(channels, channels, |i, j| moments[(i, j)] / mean + ridge(i, j));
    let factor = damped.llt(Side::Lower).ok()?;
    // In the whole matrix, most channels have more others to lean on than the sample holds.
    let later = channels / 2..channels;
    let own: f32 = later.clone().map(|at| factor.L()[(at, at)].powi(2)).sum();
    Some(own / later.map(|at| damped[(at, at)]).sum::<f32>())
}
