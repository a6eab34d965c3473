//! Fits an adapter, which was made for the original model, to the weights that calibration has changed.

use std::ops::Range;
use std::path::Path;

use brisq_formats::{Source, Tensor};

use super::LoraUpdate;
use crate::refusal::printable;
use crate::{CalibrationRecord, Error, Result, values};

const PERIOD: usize = CalibrationRecord::CENTRING_PERIOD;

/// What is known of a model's calibration. By default there was none.
#[derive(Default)]
pub(crate) struct Calibrated {
    pub(super) record: CalibrationRecord,
}

impl Calibrated {
    pub(super) fn of(source: &Source) -> Result<Self> {
        let record = match CalibrationRecord::read(source)? {
            Some(record) => record,
            None => CalibrationRecord::inferred(source)?,
        };
        Ok(Self { record })
    }

    /// The update that acts on these `rows` of the stored `matrix` as `update` does on the original. It has `cols`
    /// columns, and `path` is the adapter's.
    pub(crate) fn fit(
        &self,
        update: LoraUpdate,
        matrix: &str,
        cols: usize,
        rows: Range<usize>,
        path: &Path,
    ) -> Result<LoraUpdate> {
        if self.record.perhaps_centred.iter().any(|name| name == matrix) {
            let matrix = printable(matrix);
            let message = format!(
                "it changes {matrix}, which brisq 0.1.0 seems to have calibrated without recording how; \
                 calibrate the original model again, and use the adapter with the result"
            );
            return Err(Error::new(message).in_file(path));
        }
        let LoraUpdate { mut a, mut b, scale } = update;
        let rank = b.row_len();
        let seed = self.record.seed;
        if let Some(fold) = self.record.folds.get(matrix).cloned() {
            let runs = fold.rows;
            a = changed(&a, move |values| fold.apply_to_columns(seed, values, cols))?;
            b = changed(&b, move |values| runs.rotate(seed, values, rows.clone(), rank))?;
        }
        for _ in self.record.centred_columns.iter().filter(|name| *name == matrix) {
            a = changed(&a, |values| scale_centred(values, 1, CalibrationRecord::CENTRING_FACTOR.recip()))?;
        }
        for _ in self.record.centred_rows.iter().filter(|name| *name == matrix) {
            b = changed(&b, move |values| scale_centred(values, rank, CalibrationRecord::CENTRING_FACTOR))?;
        }
        Ok(LoraUpdate { a, b, scale })
    }

    /// Like [`fit`](Self::fit), for an embedding. Its `B` has a row for each of the table's `cols` columns.
    pub(crate) fn fit_embedding(&self, update: LoraUpdate, table: &str, cols: usize) -> Result<LoraUpdate> {
        let Some(fold) = self.record.folds.get(table) else { return Ok(update) };
        let runs = fold.columns;
        let rank = update.b.row_len();
        let seed = self.record.seed;
        let b = changed(&update.b, move |values| runs.rotate(seed, values, 0..cols, rank))?;
        Ok(LoraUpdate { b, ..update })
    }
}

fn changed(tensor: &Tensor, change: impl Fn(&mut [f32]) + Send + Sync + 'static) -> Result<Tensor> {
    values::derive(tensor, tensor.dims(), move |mut values| {
        change(&mut values);
        Ok(values)
    })
}

/// Multiplies the channels that centring changes, each of which is `stride` values.
fn scale_centred(values: &mut [f32], stride: usize, factor: f32) {
    for value in values.chunks_exact_mut(stride).step_by(PERIOD).flatten() {
        *value *= factor;
    }
}
