//! The backward passes of the ops that carry a state from token to token. The state starts as zeros.

use std::ops::Range;

use rayon::prelude::*;
use tensor_ir::op;

use super::{Gradients, Site};
use crate::vectors::{add_scaled, dot, scale};

/// The places of the operands, by the delta rule's names. Mamba-2 has `c`, `b`, `x` and `step` in the same places.
const QUERIES: usize = 0;
const KEYS: usize = 1;
const VALUES: usize = 2;
const LOG_DECAY: usize = 3;
const BETA: usize = 4;

pub(super) fn causal_conv(site: &Site<'_>, dy: &[f32]) -> Vec<f32> {
    let cols = site.cols(0);
    let taps = site.cols(1);
    let kernel = site.floats(1);
    let mut dx = vec![0.0; dy.len()];
    dx.par_chunks_mut(cols).enumerate().for_each(|(token, dx)| {
        for (delay, dy) in dy[token * cols..].chunks_exact(cols).take(taps).enumerate() {
            for col in 0..cols {
                dx[col] += dy[col] * kernel[col * taps + taps - 1 - delay];
            }
        }
    });
    dx
}

pub(super) fn delta_net(op: op::DeltaNet, site: &Site<'_>, dy: &[f32]) -> Gradients {
    let recurrence = Recurrence { site, heads: op.value_heads, key_heads: op.key_heads, is_delta_rule: true };
    recurrence.gradients(dy)
}

pub(super) fn selective_scan(op: op::SelectiveScan, site: &Site<'_>, dy: &[f32]) -> Gradients {
    let recurrence = Recurrence { site, heads: op.heads, key_heads: op.groups, is_delta_rule: false };
    recurrence.gradients(dy)
}

/// Mamba-2 is the delta rule without the step that takes off what the state holds for a key already.
struct Recurrence<'a> {
    site: &'a Site<'a>,
    heads: usize,
    key_heads: usize,
    is_delta_rule: bool,
}

impl Recurrence<'_> {
    fn gradients(&self, dy: &[f32]) -> Gradients {
        let site = self.site;
        let heads: Vec<_> = (0..self.heads).into_par_iter().map(|head| self.of_head(head, dy)).collect();
        let join = |operand: usize| {
            let mut sums = vec![0.0; site.tokens * site.cols(operand)];
            for (head, gradients) in heads.iter().enumerate() {
                let cols = self.cols_of(operand, head);
                let rows = sums.chunks_exact_mut(site.cols(operand));
                for (row, own) in rows.zip(gradients[operand].chunks_exact(cols.len())) {
                    add_scaled(&mut row[cols.clone()], 1.0, own);
                }
            }
            (operand, sums)
        };
        (QUERIES..=BETA).map(join).collect()
    }

    /// The columns of an operand that a head uses.
    fn cols_of(&self, operand: usize, head: usize) -> Range<usize> {
        let (count, place) = match operand {
            QUERIES | KEYS if self.is_delta_rule => (self.key_heads, head % self.key_heads),
            QUERIES | KEYS => (self.key_heads, head / (self.heads / self.key_heads)),
            _ => (self.heads, head),
        };
        let dim = self.site.cols(operand) / count;
        place * dim..(place + 1) * dim
    }

    /// Each value of a head's result has a vector of the state to itself, so those are taken one at a time.
    fn of_head(&self, head: usize, dy: &[f32]) -> [Vec<f32>; 5] {
        let site = self.site;
        let own = |values: &[f32], operand| {
            let rows = values.chunks_exact(site.cols(operand));
            Vec::from_iter(rows.flat_map(|row| &row[self.cols_of(operand, head)]).copied())
        };
        let operands = [QUERIES, KEYS, VALUES, LOG_DECAY, BETA].map(|operand| own(site.floats(operand), operand));
        let mut gradients = operands.each_ref().map(|operand| vec![0.0; operand.len()]);
        let [q, k, v, log_decay, beta] = &operands;
        let [dq, dk, dv, d_log_decay, d_beta] = &mut gradients;
        let dy = own(dy, VALUES);
        let decay = Vec::from_iter(log_decay.iter().map(|log| log.exp()));
        let key_dim = q.len() / site.tokens;
        let value_dim = v.len() / site.tokens;
        let row = |token: usize| token * key_dim..(token + 1) * key_dim;

        // For each token, the state after its decay, and how far its value is from what that holds for its key.
        let mut decayed = vec![0.0; q.len()];
        let mut misses = vec![0.0; site.tokens];
        for col in 0..value_dim {
            let mut state = vec![0.0; key_dim];
            for token in 0..site.tokens {
                let key = &k[row(token)];
                scale(&mut state, decay[token]);
                decayed[row(token)].copy_from_slice(&state);
                let held = if self.is_delta_rule { dot(&state, key) } else { 0.0 };
                misses[token] = v[token * value_dim + col] - held;
                add_scaled(&mut state, beta[token] * misses[token], key);
            }

            let mut by_state = vec![0.0; key_dim];
            for token in (0..site.tokens).rev() {
                let key = &k[row(token)];
                let decayed = &decayed[row(token)];
                let dy = dy[token * value_dim + col];
                let update = beta[token] * misses[token];
                add_scaled(&mut dq[row(token)], dy, decayed);
                add_scaled(&mut dq[row(token)], dy * update, key);
                add_scaled(&mut by_state, dy, &q[row(token)]);

                let by_update = dot(&by_state, key);
                let by_miss = by_update * beta[token];
                add_scaled(&mut dk[row(token)], update, &by_state);
                d_beta[token] += by_update * misses[token];
                dv[token * value_dim + col] = by_miss;
                if self.is_delta_rule {
                    add_scaled(&mut dk[row(token)], -by_miss, decayed);
                    add_scaled(&mut by_state, -by_miss, key);
                }
                d_log_decay[token] += dot(&by_state, decayed);
                scale(&mut by_state, decay[token]);
            }
        }
        gradients
    }
}
