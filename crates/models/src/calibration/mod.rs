//! What calibration did to a model's weights besides rounding them: the keys `brisq.calibration.*`, read and written.
//!
//! The model runs rightly without them. They are for what was made for the original model, such as an adapter.
//! docs/quantization.md has the format.

mod runs;
mod unrecorded;

use std::collections::BTreeMap;
use std::sync::Arc;

use brisq_formats::{Metadata, Source, Strings};

pub use self::runs::Runs;
use crate::refusal::{damaged, unsupported};
use crate::{Error, Result};

const VERSION: &str = "brisq.calibration.version";
const SEED: &str = "brisq.calibration.seed";
const FOLDED: &str = "brisq.calibration.folded";
const FOLDS: &str = "brisq.calibration.folds";
const GAINS: &str = "brisq.calibration.gains";
const CENTRED_COLUMNS: &str = "brisq.calibration.centred_columns";
const CENTRED_ROWS: &str = "brisq.calibration.centred_rows";
const PERHAPS_CENTRED: &str = "brisq.calibration.perhaps_centred";

/// The numbers in [`FOLDS`] for each tensor.
const FOLD_LEN: usize = 7;

/// How a calibrated model's tensors differ from the original's, rounding and [`Hadamard`](crate::Hadamard) aside.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CalibrationRecord {
    /// Chooses the orthogonal matrices of the folds.
    pub seed: u64,
    /// What was folded into each tensor. That came before any centring.
    pub folds: BTreeMap<String, Fold>,
    /// The matrices whose inputs were shrunk by centring, and whose columns grew to make up for it.
    pub centred_columns: Vec<String>,
    /// The matrices whose rows were shrunk by centring.
    pub centred_rows: Vec<String>,
    /// The matrices that version 0.1.0 may have centred, in one way or the other.
    pub perhaps_centred: Vec<String>,
}

/// What was folded into one tensor, or into each expert's matrix in it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Fold {
    /// The weight of the norm before it, which its columns were multiplied by first.
    pub gains: Option<Arc<[f32]>>,
    /// The columns that were mixed.
    pub columns: Runs,
    /// The rows that were mixed.
    pub rows: Runs,
}

impl Fold {
    /// Changes the columns of any number of rows, which have `cols` values each.
    #[inline]
    pub fn apply_to_columns(&self, seed: u64, values: &mut [f32], cols: usize) {
        if let Some(gains) = &self.gains {
            for row in values.chunks_exact_mut(cols) {
                for (value, gain) in row.iter_mut().zip(gains.iter()) {
                    *value *= gain;
                }
            }
        }
        self.columns.rotate(seed, values, 0..cols, 1);
    }
}

impl CalibrationRecord {
    /// Centring shrinks the channels whose number is a multiple of this.
    pub const CENTRING_PERIOD: usize = 64;
    /// What it multiplies them by. Less would lose those channels, and more would tie Q2_0's levels down again.
    pub const CENTRING_FACTOR: f32 = 0.25;

    /// The model's record, if it has one.
    pub fn read(source: &Source) -> Result<Option<Self>> {
        Self::read_keys(source).map_err(|error| error.in_file(source.path()))
    }

    fn read_keys(source: &Source) -> Result<Option<Self>> {
        let metadata = &source.metadata;
        match metadata.get::<u32>(VERSION)? {
            None => return Ok(None),
            Some(1) => {}
            Some(version) => return Err(unsupported(format_args!("{VERSION} {version}"))),
        }
        Ok(Some(Self {
            seed: metadata.get(SEED)?.unwrap_or(0),
            folds: read_folds(source)?,
            centred_columns: metadata.get(CENTRED_COLUMNS)?.unwrap_or_default(),
            centred_rows: metadata.get(CENTRED_ROWS)?.unwrap_or_default(),
            perhaps_centred: metadata.get(PERHAPS_CENTRED)?.unwrap_or_default(),
        }))
    }

    /// Sets the keys that hold it.
    pub fn describe_in(&self, metadata: &mut Metadata) {
        metadata.set(VERSION, 1_u32);
        for (key, names) in self.lists() {
            if !names.is_empty() {
                metadata.set(key, Strings::from_iter(names));
            }
        }
        if self.folds.is_empty() {
            return;
        }
        let mut all_gains: Vec<&[f32]> = Vec::new();
        let mut numbers: Vec<u32> = Vec::new();
        for Fold { gains, columns, rows } in self.folds.values() {
            let mut gains_number = 0;
            if let Some(gains) = gains.as_deref() {
                if !all_gains.contains(&gains) {
                    all_gains.push(gains);
                }
                gains_number = 1 + all_gains.iter().take_while(|&&known| known != gains).count();
            }
            let own = [gains_number, columns.start, columns.count, columns.width, rows.start, rows.count, rows.width];
            numbers.extend(own.map(|number| number as u32));
        }
        metadata.set(SEED, self.seed);
        metadata.set(FOLDED, Strings::from_iter(self.folds.keys()));
        metadata.set(FOLDS, numbers);
        if !all_gains.is_empty() {
            metadata.set(GAINS, all_gains.concat());
        }
    }

    fn lists(&self) -> [(&str, &[String]); 3] {
        [
            (CENTRED_COLUMNS, &self.centred_columns),
            (CENTRED_ROWS, &self.centred_rows),
            (PERHAPS_CENTRED, &self.perhaps_centred),
        ]
    }

    /// Whether calibration did nothing but round.
    pub fn is_empty(&self) -> bool {
        self.folds.is_empty() && self.lists().iter().all(|(_, names)| names.is_empty())
    }

    /// Whether the residual stream is rotated.
    pub fn rotates_stream(&self) -> bool {
        self.stream().count > 0
    }

    /// Turns a vector of the original model's residual stream into one of this model's.
    pub fn rotate_stream(&self, vector: &mut [f32]) {
        let width = vector.len();
        self.stream().rotate(self.seed, vector, 0..width, 1);
    }

    /// Turns a vector of this model's residual stream into one of the original's.
    pub fn unrotate_stream(&self, vector: &mut [f32]) {
        self.stream().unrotate(self.seed, vector);
    }

    /// The stream starts as a row of the embedding.
    fn stream(&self) -> Runs {
        self.folds.get("token_embd.weight").map_or_else(Runs::default, |fold| fold.columns)
    }
}

fn read_folds(source: &Source) -> Result<BTreeMap<String, Fold>> {
    let names: Vec<String> = source.metadata.get(FOLDED)?.unwrap_or_default();
    let numbers: Vec<usize> = source.metadata.get(FOLDS)?.unwrap_or_default();
    let all_gains: Vec<f32> = source.metadata.get(GAINS)?.unwrap_or_default();
    if numbers.len() != FOLD_LEN * names.len() {
        return Err(damaged(format_args!("{FOLDS} should hold {FOLD_LEN} numbers for each name in {FOLDED}")));
    }
    let mut folds = BTreeMap::new();
    for (name, numbers) in names.into_iter().zip(numbers.as_chunks::<FOLD_LEN>().0) {
        let tensor = source.tensor(&name)?;
        let misfit = || damaged(format_args!("{FOLDS} doesn't fit the tensor {name}"));
        let runs = |at: usize| Runs { start: numbers[at], count: numbers[at + 1], width: numbers[at + 2] };
        let columns = runs(1);
        let rows = runs(4);
        if !columns.fit(tensor.row_len()) || !rows.fit(tensor.dims().get(1).copied().unwrap_or(1)) {
            return Err(misfit());
        }
        let gains = match numbers[0].checked_sub(1) {
            Some(index) => Some(all_gains.chunks_exact(tensor.row_len().max(1)).nth(index).ok_or_else(misfit)?),
            None => None,
        };
        folds.insert(name, Fold { gains: gains.map(Arc::from), columns, rows });
    }
    Ok(folds)
}

/// A projector's rows are vectors of the original model's residual stream.
pub(crate) fn refuse_images(source: &Source) -> Result<()> {
    if CalibrationRecord::read(source)?.is_some_and(|record| record.rotates_stream()) {
        return Err(Error::new(
            "calibration has rotated its residual stream, so no projector fits it; \
             calibrate the original model again without rotation",
        ));
    }
    Ok(())
}
