//! The backward pass of causal attention within one sequence. The probabilities are computed again, a few queries at a
//! time. Every matrix here has a column for each token.

use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatMut, MatRef, Par};
use rayon::prelude::*;
use tensor_ir::op;

use super::{Gradients, Site};
use crate::vectors::{dot, scale, sigmoid, softmax};

/// The queries whose scores are held at once.
const TILE: usize = 64;

/// The places of the operands.
const QUERIES: usize = 0;
const KEYS: usize = 1;
const VALUES: usize = 2;
const EXTRA: usize = 5;

struct Attention<'a> {
    op: op::Attention,
    site: &'a Site<'a>,
    window: usize,
    sinks: Option<&'a [f32]>,
    has_value_queries: bool,
}

pub(super) fn plain(op: op::Attention, site: &Site<'_>, window: usize, dy: &[f32]) -> Gradients {
    let sinks = (site.operands.len() > EXTRA).then(|| site.floats(EXTRA));
    Attention { op, site, window, sinks, has_value_queries: false }.gradients(dy)
}

pub(super) fn latent(op: op::LatentAttention, site: &Site<'_>, window: usize, dy: &[f32]) -> Gradients {
    let op = op::Attention::new(op.heads, 1, op.scale, 0.0);
    Attention { op, site, window, sinks: None, has_value_queries: true }.gradients(dy)
}

/// It counts as dense, as it is in a sequence that its kept blocks cover.
pub(super) fn sparse(op: op::SparseAttention, site: &Site<'_>, window: usize, dy: &[f32]) -> Gradients {
    let op = op::Attention::new(op.heads, op.kv_heads, op.scale, 0.0);
    Attention { op, site, window, sinks: None, has_value_queries: false }.gradients(dy)
}

impl Attention<'_> {
    fn gradients(&self, dy: &[f32]) -> Gradients {
        let site = self.site;
        let heads: Vec<_> = (0..self.op.heads).into_par_iter().map(|head| self.of_head(head, dy)).collect();
        let operands = [QUERIES, KEYS, VALUES, EXTRA].into_iter().take(3 + usize::from(self.has_value_queries));
        let join = |(index, operand): (usize, usize)| {
            let cols = site.cols(operand);
            let mut sums = vec![0.0; site.tokens * cols];
            let mut all = MatMut::from_column_major_slice_mut(&mut sums, cols, site.tokens);
            for (head, gradients) in heads.iter().enumerate() {
                let dim = gradients[index].nrows();
                let mut own = all.as_mut().subrows_mut(self.first_col(head, cols, dim), dim);
                own += &gradients[index];
            }
            (operand, sums)
        };
        operands.enumerate().map(join).collect()
    }

    /// Where a head finds its `dim` values in a row of `cols`. Heads share keys and values.
    fn first_col(&self, head: usize, cols: usize, dim: usize) -> usize {
        head / (self.op.heads / (cols / dim)) * dim
    }

    /// The gradients of one head's queries, keys, values and value queries.
    fn of_head(&self, head: usize, dy: &[f32]) -> [Mat<f32>; 4] {
        let site = self.site;
        let tokens = site.tokens;
        let key_dim = site.cols(QUERIES) / self.op.heads;
        let value_dim = site.cols(VALUES) / self.op.kv_heads;
        let own = |values: &[f32], dim| {
            let cols = values.len() / tokens;
            let all = MatRef::from_column_major_slice(values, cols, tokens);
            all.subrows(self.first_col(head, cols, dim), dim).to_owned()
        };
        let q = own(site.floats(QUERIES), key_dim);
        let k = own(site.floats(KEYS), key_dim);
        let v = own(site.floats(VALUES), value_dim);
        let dy = own(dy, value_dim);
        let value_q = self.has_value_queries.then(|| own(site.floats(EXTRA), value_dim));
        let keys_in_rows = k.transpose().to_owned();
        let values_in_rows = v.transpose().to_owned();

        let mut gradients = [key_dim, key_dim, value_dim, value_dim].map(|dim| Mat::zeros(dim, tokens));
        let [dq, dk, dv, d_value_q] = &mut gradients;
        let add = |sum: MatMut<'_, f32>, a: MatRef<'_, f32>, b: MatRef<'_, f32>| {
            matmul(sum, Accum::Add, a, b, 1.0, Par::Seq);
        };
        for first in (0..tokens).step_by(TILE) {
            let count = TILE.min(tokens - first);
            let start = (first + 1).saturating_sub(self.window);
            let seen = first + count - start;
            let mut scores = Mat::zeros(seen, count);
            let mut by_scores = Mat::zeros(seen, count);
            add(scores.as_mut(), keys_in_rows.subrows(start, seen), q.subcols(first, count));
            if let Some(value_q) = &value_q {
                add(scores.as_mut(), values_in_rows.subrows(start, seen), value_q.subcols(first, count));
            }
            add(by_scores.as_mut(), values_in_rows.subrows(start, seen), dy.subcols(first, count));
            for query in 0..count {
                let end = first + query + 1;
                let span = end.saturating_sub(self.window) - start..end - start;
                self.through_softmax(head, span, scores.col_as_slice_mut(query), by_scores.col_as_slice_mut(query));
            }

            add(dv.subcols_mut(start, seen), dy.subcols(first, count), scores.transpose());
            add(dk.subcols_mut(start, seen), q.subcols(first, count), by_scores.transpose());
            add(dq.subcols_mut(first, count), k.subcols(start, seen), by_scores.as_ref());
            if let Some(value_q) = &value_q {
                add(dv.subcols_mut(start, seen), value_q.subcols(first, count), by_scores.transpose());
                add(d_value_q.subcols_mut(first, count), v.subcols(start, seen), by_scores.as_ref());
            }
        }
        gradients
    }

    /// Turns one query's dot products into probabilities, and the gradient of those into that of the dot products.
    fn through_softmax(&self, head: usize, span: Range<usize>, scores: &mut [f32], gradient: &mut [f32]) {
        let softcap = self.op.softcap;
        for values in [&mut *scores, &mut *gradient] {
            values[..span.start].fill(0.0);
            values[span.end..].fill(0.0);
        }
        let scores = &mut scores[span.clone()];
        let gradient = &mut gradient[span];

        scale(scores, self.op.scale);
        let mut cap_slopes = Vec::new();
        if softcap != 0.0 {
            for score in scores.iter_mut() {
                let capped = (*score / softcap).tanh();
                *score = softcap * capped;
                cap_slopes.push(1.0 - capped * capped);
            }
        }
        let log_sum = softmax(scores);
        if let Some(sinks) = self.sinks {
            scale(scores, sigmoid(log_sum - sinks[head]));
        }

        let mean = dot(scores, gradient);
        for (gradient, probability) in gradient.iter_mut().zip(&*scores) {
            *gradient = self.op.scale * probability * (*gradient - mean);
        }
        for (gradient, slope) in gradient.iter_mut().zip(cap_slopes) {
            *gradient *= slope;
        }
    }
}
