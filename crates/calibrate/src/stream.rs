//! What one sequence has reached in one model: the values that later stages read, in about 16 bits each.

use std::collections::BTreeMap;

use half::f16;
use half::slice::HalfFloatSliceExt;
use tensor_ir::{Bytes, Value};

/// The largest value of a row becomes this, since F16 itself overflows on some models' residual streams.
const PEAK: f32 = 32_768.0;
const SCALE_BYTES: usize = size_of::<f32>();

pub(crate) type Stream = BTreeMap<Value, Bytes>;

/// A sequence in the float model, and in the model that is rounded so far.
#[derive(Clone, Default)]
pub(crate) struct Streams {
    pub(crate) float: Stream,
    pub(crate) rounded: Stream,
}

/// Each row as an F32 scale and F16 values.
pub(crate) fn pack(values: &[f32], cols: usize) -> Bytes {
    let mut bytes = Vec::with_capacity(values.len() / cols * (SCALE_BYTES + 2 * cols));
    let mut scaled = vec![0.0; cols];
    let mut halves = vec![f16::ZERO; cols];
    for row in values.chunks_exact(cols) {
        // The bits of magnitudes are in their order, and integers vectorize.
        let largest = f32::from_bits(row.iter().fold(0, |largest, value| largest.max(value.abs().to_bits())));
        let scale = (largest / PEAK).max(f32::MIN_POSITIVE);
        for (scaled, value) in scaled.iter_mut().zip(row) {
            *scaled = value / scale;
        }
        halves.convert_from_f32_slice(&scaled);
        bytes.extend(scale.to_le_bytes());
        bytes.extend(halves.iter().flat_map(|half| half.to_le_bytes()));
    }
    bytes.into()
}

pub(crate) fn unpack(bytes: &[u8], cols: usize) -> Vec<f32> {
    let rows = bytes.chunks_exact(SCALE_BYTES + 2 * cols).filter_map(|row| row.split_first_chunk());
    let mut values = vec![0.0; bytes.len() / (SCALE_BYTES + 2 * cols) * cols];
    let mut halves = vec![f16::ZERO; cols];
    for ((scale, stored), row) in rows.zip(values.chunks_exact_mut(cols)) {
        for (half, &bytes) in halves.iter_mut().zip(stored.as_chunks().0) {
            *half = f16::from_le_bytes(bytes);
        }
        halves.convert_to_f32_slice(row);
        let scale = f32::from_le_bytes(*scale);
        for value in row.iter_mut() {
            *value *= scale;
        }
    }
    values
}

pub(crate) fn pack_ids(ids: &[u32]) -> Bytes {
    Vec::from_iter(ids.iter().flat_map(|id| id.to_le_bytes())).into()
}

pub(crate) fn unpack_ids(bytes: &[u8]) -> Vec<u32> {
    bytes.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes)).collect()
}
