//! The factors on one node's columns, which Adam (Kingma and Ba, 2015) moves by their logarithms.

use rayon::prelude::*;

/// How much of the running mean of the slopes, and of their squares, lasts from one step to the next.
const BETA_1: f32 = 0.6;
const BETA_2: f32 = 0.98;

pub(super) struct Factors {
    parameters: Vec<Parameter>,
    rate: f32,
    steps: i32,
}

#[derive(Clone, Copy, Default)]
struct Parameter {
    log: f32,
    mean: f32,
    mean_square: f32,
}

impl Factors {
    /// `rate` is about the most that a logarithm moves in a step.
    pub(super) fn new(count: usize, rate: f32) -> Self {
        Self { parameters: vec![Parameter::default(); count], rate, steps: 0 }
    }

    pub(super) fn values(&self) -> Vec<f32> {
        self.parameters.iter().map(|parameter| parameter.log.exp()).collect()
    }

    /// The loss's slope by each logarithm, from the node's `results` and their `gradient`.
    pub(super) fn slopes(&self, results: &[f32], gradient: &[f32]) -> Vec<f32> {
        let count = self.parameters.len();
        let mut slopes = vec![0.0; count];
        for (results, gradient) in results.chunks_exact(count).zip(gradient.chunks_exact(count)) {
            for ((slope, result), gradient) in slopes.iter_mut().zip(results).zip(gradient) {
                *slope += result * gradient;
            }
        }
        slopes
    }

    pub(super) fn apply_to_rows(&self, rows: &mut [f32]) {
        let factors = self.values();
        rows.par_chunks_mut(factors.len()).for_each(|row| {
            for (value, factor) in row.iter_mut().zip(&factors) {
                *value *= factor;
            }
        });
    }

    /// Takes a step at `pace` times the rate.
    pub(super) fn descend(&mut self, slopes: &[f32], pace: f32) {
        self.steps += 1;
        // Both running means start from zero, which this makes up for.
        let rate = pace * self.rate * (1.0 - BETA_2.powi(self.steps)).sqrt() / (1.0 - BETA_1.powi(self.steps));
        for (parameter, &slope) in self.parameters.iter_mut().zip(slopes) {
            parameter.mean += (1.0 - BETA_1) * (slope - parameter.mean);
            parameter.mean_square += (1.0 - BETA_2) * (slope * slope - parameter.mean_square);
            if parameter.mean_square.is_normal() {
                parameter.log -= rate * parameter.mean / parameter.mean_square.sqrt();
            }
        }
    }
}
