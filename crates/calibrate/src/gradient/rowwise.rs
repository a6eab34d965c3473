//! The backward passes of the ops in which a row of the result depends on the same row of the operands.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use rayon::prelude::*;
use tensor_ir::op::{self, Function, NormKind};

use super::{Gradients, Site, unknown};
use crate::error::Result;
use crate::vectors::{dot, scale, sigmoid};

/// The values of one task, where they don't depend on each other.
const TASK: usize = 1 << 14;

pub(super) fn add(site: &Site<'_>, dy: Vec<f32>) -> Gradients {
    let mut gradients = Vec::new();
    if site.is_computed(1) {
        gradients.push((1, sum_like_second(site, dy.clone())));
    }
    gradients.push((0, dy));
    gradients
}

pub(super) fn mul(site: &Site<'_>, mut dy: Vec<f32>) -> Gradients {
    let mut gradients = Vec::new();
    if site.is_computed(1) {
        let products = dy.iter().zip(site.floats(0)).map(|(dy, a)| dy * a).collect();
        gradients.push((1, sum_like_second(site, products)));
    }
    let b = site.floats(1);
    let b_cols = site.cols(1);
    let run = site.cols(0) / b_cols;
    dy.par_chunks_mut(site.cols(0)).enumerate().for_each(|(token, row)| {
        let factors = &b[token * b_cols % b.len()..][..b_cols];
        if run == 1 {
            for (dy, factor) in row.iter_mut().zip(factors) {
                *dy *= factor;
            }
        } else {
            for (run, &factor) in row.chunks_exact_mut(run).zip(factors) {
                scale(run, factor);
            }
        }
    });
    gradients.push((0, dy));
    gradients
}

/// Sums the terms that each value of a second operand meets. It may have one row, and a value for each run of columns.
fn sum_like_second(site: &Site<'_>, terms: Vec<f32>) -> Vec<f32> {
    let len = site.graph.ty(site.operands[1]).rows.bound() * site.cols(1);
    if len == terms.len() {
        return terms;
    }
    let mut sums = vec![0.0; len];
    for (index, run) in terms.chunks_exact(site.cols(0) / site.cols(1)).enumerate() {
        sums[index % len] += run.iter().sum::<f32>();
    }
    sums
}

pub(super) fn norm(op: op::Norm, site: &Site<'_>, mut dy: Vec<f32>) -> Result<Vec<f32>> {
    let width = op.width as f32;
    let (is_centred, count) = match op.kind {
        NormKind::Rms => (false, width),
        NormKind::Layer => (true, width),
        NormKind::L2 => (false, 1.0),
        kind => return Err(unknown(kind)),
    };
    let mean = |values: &[f32]| if is_centred { values.iter().sum::<f32>() / width } else { 0.0 };
    let gains = (site.operands.len() > 1).then(|| site.floats(1));
    dy.par_chunks_mut(op.width).zip(site.floats(0).par_chunks(op.width)).for_each(|(dy, x)| {
        for (dy, gain) in dy.iter_mut().zip(gains.unwrap_or_default()) {
            *dy *= gain;
        }
        let centre = mean(x);
        let x = Vec::from_iter(x.iter().map(|x| x - centre));
        let variance = dot(&x, &x) / count + op.eps;
        let along = dot(dy, &x) / count / variance;
        let common = mean(dy);
        let inverse = variance.sqrt().recip();
        for (dy, x) in dy.iter_mut().zip(x) {
            *dy = (*dy - common - along * x) * inverse;
        }
    });
    Ok(dy)
}

/// Gives a function's value and its slope.
fn with_slope(function: Function) -> Result<fn(f32) -> (f32, f32)> {
    Ok(match function {
        Function::Silu => |x| swish(x, 1.0),
        Function::Gelu => |x| {
            let share = (1.0 + libm::erff(x * FRAC_1_SQRT_2)) / 2.0;
            let density = (-x * x / 2.0).exp() * FRAC_2_PI.sqrt() / 2.0;
            (x * share, share + x * density)
        },
        Function::GeluTanh => |x| {
            let steepness = 2.0 * FRAC_2_PI.sqrt();
            let share = sigmoid(steepness * (x + 0.044715 * x * x * x));
            (x * share, share + x * share * (1.0 - share) * steepness * (1.0 + 3.0 * 0.044715 * x * x))
        },
        Function::Sigmoid => |x| (sigmoid(x), sigmoid(x) * sigmoid(-x)),
        Function::Tanh => |x| {
            let y = x.tanh();
            (y, 1.0 - y * y)
        },
        Function::Softplus => |x| (x.max(0.0) + (-x.abs()).exp().ln_1p(), sigmoid(x)),
        // Its slope has no bound near zero.
        Function::SignedSqrt => |x| (x.abs().sqrt().copysign(x), 0.5 / x.abs().sqrt().max(1e-2)),
        _ => return Err(unknown(function)),
    })
}

/// The value and the slope of `x·sigmoid(alpha·x)`.
fn swish(x: f32, alpha: f32) -> (f32, f32) {
    let share = sigmoid(alpha * x);
    (x * share, share * (1.0 + alpha * x * (1.0 - share)))
}

pub(super) fn activate(function: Function, site: &Site<'_>, dy: Vec<f32>) -> Result<Vec<f32>> {
    let function = with_slope(function)?;
    Ok(times_slope(site, dy, |x| function(x).1))
}

pub(super) fn clamp(op: op::Clamp, site: &Site<'_>, dy: Vec<f32>) -> Vec<f32> {
    times_slope(site, dy, |x| f32::from(op.min < x && x < op.max))
}

fn times_slope(site: &Site<'_>, mut dy: Vec<f32>, slope: impl Fn(f32) -> f32 + Sync) -> Vec<f32> {
    dy.par_chunks_mut(TASK).zip(site.floats(0).par_chunks(TASK)).for_each(|(dy, x)| {
        for (dy, &x) in dy.iter_mut().zip(x) {
            *dy *= slope(x);
        }
    });
    dy
}

pub(super) fn gated(function: Function, site: &Site<'_>, dy: Vec<f32>) -> Result<Gradients> {
    let function = with_slope(function)?;
    Ok(times_slopes(site, dy, |gate, up| {
        let (value, slope) = function(gate);
        (slope * up, value)
    }))
}

pub(super) fn clamped_swiglu(op: op::ClampedSwiglu, site: &Site<'_>, dy: Vec<f32>) -> Gradients {
    times_slopes(site, dy, |gate, up| {
        let (value, slope) = swish(gate.min(op.limit), op.alpha);
        let by_gate = if gate < op.limit { slope * (up.clamp(-op.limit, op.limit) + 1.0) } else { 0.0 };
        let by_up = if up.abs() < op.limit { value } else { 0.0 };
        (by_gate, by_up)
    })
}

/// `slopes` gives the slope by each of two operands.
fn times_slopes(site: &Site<'_>, mut dy: Vec<f32>, slopes: impl Fn(f32, f32) -> (f32, f32) + Sync) -> Gradients {
    let mut second = vec![0.0; dy.len()];
    let gradients = dy.par_chunks_mut(TASK).zip(second.par_chunks_mut(TASK));
    let operands = site.floats(0).par_chunks(TASK).zip(site.floats(1).par_chunks(TASK));
    gradients.zip(operands).for_each(|((first, second), (a, b))| {
        for (at, (first, second)) in first.iter_mut().zip(second).enumerate() {
            let (by_a, by_b) = slopes(a[at], b[at]);
            *second = *first * by_b;
            *first *= by_a;
        }
    });
    vec![(0, dy), (1, second)]
}

pub(super) fn slice(op: op::Slice, dy: &[f32]) -> Vec<f32> {
    let mut dx = vec![0.0; dy.len() / op.width * op.period];
    for (run, kept) in dx.chunks_exact_mut(op.period).zip(dy.chunks_exact(op.width)) {
        run[op.offset..][..op.width].copy_from_slice(kept);
    }
    dx
}

pub(super) fn concat(site: &Site<'_>, dy: &[f32]) -> Gradients {
    let mut first = Vec::new();
    let mut second = Vec::new();
    for row in dy.chunks_exact(site.cols(0) + site.cols(1)) {
        first.extend_from_slice(&row[..site.cols(0)]);
        second.extend_from_slice(&row[site.cols(0)..]);
    }
    vec![(0, first), (1, second)]
}
