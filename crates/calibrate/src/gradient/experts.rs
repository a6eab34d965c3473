//! The backward passes of a mixture of experts. The choice of experts counts as fixed.

use tensor_ir::op::{self, Gating};

use super::{Gradients, Site, unknown};
use crate::error::Result;
use crate::vectors::{add_scaled, dot, scale, sigmoid, softmax};

/// Where a token's experts share their input, its gradient is the sum of their `parts`.
pub(super) fn sum_shared_parts(site: &Site<'_>, parts: Vec<f32>) -> Vec<f32> {
    let cols = site.cols(0);
    if parts.len() == site.tokens * cols {
        return parts;
    }
    let mut sums = vec![0.0; site.tokens * cols];
    for (index, part) in parts.chunks_exact(cols).enumerate() {
        add_scaled(&mut sums[index / site.cols(2) * cols..][..cols], 1.0, part);
    }
    sums
}

pub(super) fn weighted_sum(site: &Site<'_>, dy: &[f32]) -> Gradients {
    let (by_parts, by_weights) = through_sum(site, site.floats(1), dy);
    vec![(0, by_parts), (1, by_weights)]
}

pub(super) fn routing_weights(op: op::RoutingWeights, site: &Site<'_>, dy: &[f32]) -> Result<Vec<f32>> {
    Ok(Routing::new(op, site, 0)?.by_scores(dy))
}

pub(super) fn mix(op: op::MixExperts, site: &Site<'_>, dy: &[f32]) -> Result<Gradients> {
    let routing = Routing::new(op::RoutingWeights::new(Gating::Softmax, op.among_chosen), site, 1)?;
    let (by_parts, by_weights) = through_sum(site, &routing.weights, dy);
    Ok(vec![(0, by_parts), (1, routing.by_scores(&by_weights))])
}

/// The gradients of the parts, which are the first operand, and of their weights.
fn through_sum(site: &Site<'_>, weights: &[f32], dy: &[f32]) -> (Vec<f32>, Vec<f32>) {
    let width = dy.len() / site.tokens;
    let choices = weights.len() / site.tokens;
    let mut by_parts = Vec::new();
    let mut by_weights = Vec::new();
    for (index, (part, weight)) in site.floats(0).chunks_exact(width).zip(weights).enumerate() {
        let dy = &dy[index / choices * width..][..width];
        by_parts.extend(dy.iter().map(|dy| dy * weight));
        by_weights.push(dot(dy, part));
    }
    (by_parts, by_weights)
}

/// A router's probabilities, computed again.
struct Routing<'a> {
    op: op::RoutingWeights,
    experts: usize,
    choices: usize,
    ids: &'a [u32],
    /// Of every expert.
    probabilities: Vec<f32>,
    /// Of the chosen experts.
    weights: Vec<f32>,
    /// What each token's weights were divided by.
    divisors: Vec<f32>,
}

impl<'a> Routing<'a> {
    /// `scores` is the place of that operand, which the ids follow.
    fn new(op: op::RoutingWeights, site: &Site<'a>, scores: usize) -> Result<Self> {
        let experts = site.cols(scores);
        let choices = site.cols(scores + 1);
        let ids = site.ids(scores + 1);
        let mut probabilities = site.floats(scores).to_vec();
        let mut weights = Vec::new();
        let mut divisors = Vec::new();
        for (row, ids) in probabilities.chunks_exact_mut(experts).zip(ids.chunks_exact(choices)) {
            match op.gating {
                Gating::Softmax => {
                    softmax(row);
                }
                Gating::Sigmoid => {
                    for score in row.iter_mut() {
                        *score = sigmoid(*score);
                    }
                }
                gating => return Err(unknown(gating)),
            }
            let chosen = ids.iter().map(|&id| row[id as usize]);
            let divisor = if op.normalise { chosen.clone().sum() } else { 1.0 };
            weights.extend(chosen.map(|probability| probability / divisor));
            divisors.push(divisor);
        }
        Ok(Self { op, experts, choices, ids, probabilities, weights, divisors })
    }

    fn by_scores(&self, by_weights: &[f32]) -> Vec<f32> {
        let mut gradient = vec![0.0; self.probabilities.len()];
        for (token, row) in gradient.chunks_exact_mut(self.experts).enumerate() {
            let chosen = token * self.choices..(token + 1) * self.choices;
            let by_weights = &by_weights[chosen.clone()];
            let common = if self.op.normalise { dot(by_weights, &self.weights[chosen.clone()]) } else { 0.0 };
            for (&id, by_weight) in self.ids[chosen].iter().zip(by_weights) {
                row[id as usize] += by_weight - common;
            }
            scale(row, self.divisors[token].recip());

            let probabilities = &self.probabilities[token * self.experts..][..self.experts];
            let mean = dot(row, probabilities);
            for (by_score, p) in row.iter_mut().zip(probabilities) {
                *by_score =
                    p * if self.op.gating == Gating::Softmax { *by_score - mean } else { *by_score * (1.0 - p) };
            }
        }
        gradient
    }
}
