//! How much each matrix's errors matter to the model's predictions, measured by gradients before anything is rounded.
//!
//! A token is drawn from each of the model's own predictions. The second moments of the gradient of that token's
//! log-probability are then the curvature of the KL divergence, which is the Fisher information.

mod allocation;
mod sums;

use std::collections::{BTreeMap, HashMap};

use faer::Mat;
use rayon::prelude::*;
use tensor_ir::{DType, Value};

pub(crate) use self::allocation::allocate;
use self::sums::Sums;
use crate::error::Result;
use crate::gradient::{Backprop, Tape, experts_of};
use crate::job::Job;
use crate::meter;
use crate::scratch::Scratch;
use crate::vectors::softmax;

/// The most tokens that are measured.
const TOKENS: usize = 4096;

pub(crate) struct Sensitivity {
    /// The divergence that the matrix causes, divided by the share of its energy that rounding loses.
    cost: f32,
    /// The second moments of the gradient by its results, for the rows of each task in turn.
    pub(crate) gradient_moments: Vec<Mat<f32>>,
}

/// By the names of the matrices.
pub(crate) type Sensitivities = BTreeMap<String, Sensitivity>;

/// Measures the matrices that `products` multiply by, on some of the job's sequences.
pub(crate) fn measure(job: &Job<'_>, products: &[Value], seed: u64) -> Result<Sensitivities> {
    let graph = &job.model.graph;
    let input = |product: Value| graph.node(product).operands[0];
    let matrix = |product: Value| graph.node(product).operands[1];
    // Four bits show well enough what matters, and run fastest.
    let scratch = Scratch::write(job, |value| {
        let dtype = if products.iter().any(|&product| matrix(product) == value) { DType::Q4_0 } else { DType::Q8_0 };
        job.light_tensor(value, dtype)
    })?;
    let mut sums = HashMap::new();
    for &product in products {
        let experts = experts_of(graph.node(product).op).unwrap_or(1);
        sums.insert(product, Sums::new(&scratch.weight(matrix(product))?, experts)?);
    }

    let backprop = Backprop::new(&job.device, job.model, products.iter().map(|&product| input(product)));
    let len = job.model.tokens.bound();
    let count = TOKENS.div_ceil(len).min(job.fitted);
    let mut random = fastrand::Rng::with_seed(seed);
    for index in 0..count {
        let tokens = &job.sequences[index * job.fitted / count];
        let loss = |logits: &[f32]| Ok(sampled_gradient(logits, len, &mut random));
        let add = |tape: &Tape, value, gradient: &mut [f32]| {
            if let Some(sums) = sums.get_mut(&value) {
                sums.add(tape.floats(input(value)), gradient);
            }
        };
        backprop.run(tokens, &|value| scratch.weight(value), &|value| scratch.transposed(value), loss, add)?;
        job.meter.tick(job.weight_count / count, meter::MEASURING)?;
    }
    let finish = |(product, sums): (Value, Sums)| (job.weight(matrix(product)).name.clone(), sums.finish(count * len));
    Ok(sums.into_par_iter().map(finish).collect())
}

/// The gradient by the logits of the surprise at a token that is drawn from each of their rows but the first.
fn sampled_gradient(logits: &[f32], tokens: usize, random: &mut fastrand::Rng) -> Vec<f32> {
    let draws = Vec::from_iter((0..tokens).map(|_| random.f32()));
    let mut gradient = logits.to_vec();
    gradient.par_chunks_mut(logits.len() / tokens).zip(draws).for_each(|(row, mut draw)| {
        softmax(row);
        let is_drawn = |probability: &f32| {
            draw -= probability;
            draw < 0.0
        };
        let drawn = row.iter().position(is_drawn).unwrap_or(0);
        row[drawn] -= 1.0;
    });
    // A first token's huge values cancel in the last layers, which makes its own prediction seem to outweigh all others.
    gradient[..logits.len() / tokens].fill(0.0);
    gradient
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gradients_moments_are_the_fisher_information_of_all_but_the_first_token() {
        let tokens = 20_000;
        let probabilities = [0.7_f32, 0.2, 0.1];
        let logits = probabilities.map(f32::ln).repeat(tokens);
        let gradient = sampled_gradient(&logits, tokens, &mut fastrand::Rng::with_seed(1));
        assert_eq!(gradient[..3], [0.0; 3]);
        for (col, p) in probabilities.into_iter().enumerate() {
            let moment = gradient.chunks(3).map(|row| row[col] * row[col]).sum::<f32>() / tokens as f32;
            assert!((moment - p * (1.0 - p)).abs() < 0.01, "{moment} for {p}");
        }
    }
}
