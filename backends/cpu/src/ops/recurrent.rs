//! One token's step of the recurrent ops, on some of its columns. Prompts and generation take the same steps.
//!
//! The convolution keeps each column's earlier inputs as rows, oldest first, so a tap is one multiply-add of two rows.
//! The delta rule keeps a head's matrix with a row for each key dimension. It reads the matrix once to find what it
//! recalls for the key and for the query, and once more to decay and update it. The selective scan is the same rule with
//! nothing recalled, so one pass does all of its work.

use crate::simd::{LANES, Simd, kernel, prefetch_far};

/// The columns of a head's matrix that one delta-rule task owns: few enough to stay in the first-level cache.
pub(crate) const DELTA_COLUMNS: usize = 2 * LANES;

pub(crate) struct ConvolutionTask<'a> {
    pub(crate) x: &'a [f32],
    /// These columns' taps, tap by tap.
    pub(crate) taps: &'a [f32],
    /// These columns' earlier values, oldest first.
    pub(crate) history: &'a mut [f32],
    pub(crate) result: &'a mut [f32],
}

pub(crate) fn convolve<S: Simd>(s: S, ConvolutionTask { x, taps, history, result }: ConvolutionTask<'_>) {
    kernel!(s, {
        result.fill(0.0);
        for (values, taps) in history.chunks_exact(x.len()).chain([x]).zip(taps.chunks_exact(x.len())) {
            for ((result, value), tap) in result.iter_mut().zip(values).zip(taps) {
                *result += value * tap;
            }
        }
        history.copy_within(x.len().., 0);
        let newest = history.len() - x.len();
        history[newest..].copy_from_slice(x);
    });
}

pub(crate) struct DeltaTask<'a> {
    pub(crate) q: &'a [f32],
    pub(crate) k: &'a [f32],
    /// Up to [`DELTA_COLUMNS`] of the head's values.
    pub(crate) v: &'a [f32],
    pub(crate) log_decay: f32,
    pub(crate) beta: f32,
    /// Those columns of the head's matrix, row by row.
    pub(crate) matrix: &'a mut [f32],
    pub(crate) result: &'a mut [f32],
    /// What the scan prefetches, byte for byte, while it writes the matrix. The delta rule is faster without that.
    pub(crate) ahead: *const u8,
}

pub(crate) fn delta_rule<S: Simd>(s: S, task: DeltaTask<'_>) {
    // With a constant width, the compiler drops the handling of partial vectors.
    if task.v.len() == DELTA_COLUMNS {
        kernel!(s, delta_step(s, task, DELTA_COLUMNS));
    } else {
        let width = task.v.len();
        kernel!(s, delta_step(s, task, width));
    }
}

#[inline(always)]
fn delta_step<S: Simd>(s: S, task: DeltaTask<'_>, width: usize) {
    let DeltaTask { q, k, v, log_decay, beta, matrix, result, .. } = task;
    let parts = [0..width.min(LANES), width.min(LANES)..width];
    let decay = s.splat(log_decay.exp());

    // The result is `Mᵀq` for the new matrix. Taking it from the old one puts twice as many sums in flight.
    let mut recalled = [s.splat(0.0); 2];
    let mut outputs = [s.splat(0.0); 2];
    for ((row, &k), &q) in matrix.chunks_exact(width).zip(k).zip(q) {
        for (index, part) in parts.clone().into_iter().enumerate() {
            let values = s.load_some(&row[part]);
            recalled[index] = s.mul_add(values, s.splat(k), recalled[index]);
            outputs[index] = s.mul_add(values, s.splat(q), outputs[index]);
        }
    }
    let mut overlap = s.splat(0.0);
    for (k, q) in k.chunks(LANES).zip(q.chunks(LANES)) {
        overlap = s.mul_add(s.load_some(k), s.load_some(q), overlap);
    }
    let overlap = s.splat(s.sum(overlap));

    let mut changes = recalled;
    for (index, part) in parts.clone().into_iter().enumerate() {
        let error = s.sub(s.load_some(&v[part.clone()]), s.mul(decay, recalled[index]));
        changes[index] = s.mul(s.splat(beta), error);
        s.store_some(s.mul_add(changes[index], overlap, s.mul(decay, outputs[index])), &mut result[part]);
    }
    for (row, &k) in matrix.chunks_exact_mut(width).zip(k) {
        for (change, part) in changes.into_iter().zip(parts.clone()) {
            let updated = s.mul_add(change, s.splat(k), s.mul(decay, s.load_some(&row[part.clone()])));
            s.store_some(updated, &mut row[part]);
        }
    }
}

/// `q`, `k`, `v` and `beta` stand for the scan's `c`, `b`, `x` and step.
pub(crate) fn selective_scan<S: Simd>(s: S, task: DeltaTask<'_>) {
    match task.v.len() {
        DELTA_COLUMNS => kernel!(s, scan_step(s, task, DELTA_COLUMNS)),
        LANES => kernel!(s, scan_step(s, task, LANES)),
        width => kernel!(s, scan_step(s, task, width)),
    }
}

#[inline(always)]
fn scan_step<S: Simd>(s: S, task: DeltaTask<'_>, width: usize) {
    let DeltaTask { q, k, v, log_decay, beta, matrix, result, ahead } = task;
    let parts = [0..width.min(LANES), width.min(LANES)..width];
    let decay = s.splat(log_decay.exp());
    let mut changes = [s.splat(0.0); 2];
    for (change, part) in changes.iter_mut().zip(parts.clone()) {
        *change = s.mul(s.splat(beta), s.load_some(&v[part]));
    }

    let mut outputs = [s.splat(0.0); 2];
    for (index, ((row, &k), &q)) in matrix.chunks_exact_mut(width).zip(k).zip(q).enumerate() {
        for (half, part) in parts.clone().into_iter().enumerate() {
            prefetch_far(ahead.wrapping_add((index * width + part.start) * size_of::<f32>()));
            let updated = s.mul_add(changes[half], s.splat(k), s.mul(decay, s.load_some(&row[part.clone()])));
            s.store_some(updated, &mut row[part]);
            outputs[half] = s.mul_add(updated, s.splat(q), outputs[half]);
        }
    }
    for (output, part) in outputs.into_iter().zip(parts) {
        s.store_some(output, &mut result[part]);
    }
}
