//! Rotations that are folded into the weights, as in QuaRot (Ashkboos et al., 2024), so that any reader runs the result.
//!
//! The graph shows where a rotation leaves the model's results as they are. Anywhere else it is left out.

mod heads;
mod residual;
mod wiring;

use std::collections::BTreeMap;

use brisq_formats::{Source, Strings, Tensor};
use brisq_models::{CalibrationRecord, Fold, GraphOptions, Hadamard};
use rayon::prelude::*;
use tensor_ir::DType;

use self::wiring::Wiring;
use crate::error::{Error, Result};
use crate::rows::lazy;
use crate::rows::{decoded, row_bytes};
use crate::weights::TASK_ROWS;

const OUTPUT: &str = "output.weight";

/// Tokens that stand for the rows of a projector, in models whose architecture doesn't show that they have one.
const MEDIA_TOKENS: &[&str] = &["<image>", "[IMG]", "<IMG_CONTEXT>", "[AUDIO]", "<|AUDIO|>"];

/// What is to be folded into each tensor of these names.
type Folds = BTreeMap<String, Fold>;

/// The rotations that can be folded into one model. Finding them reads no matrix.
pub struct Folding {
    unfolded: Source,
    record: CalibrationRecord,
    /// The norms whose weights move into the matrices after them.
    norms: Vec<String>,
}

impl Folding {
    /// Nothing if the model allows no fold, or has been rotated or folded before. `seed` chooses the rotations.
    /// Unless `may_untie`, a tied embedding stays one tensor, and so its stream isn't rotated.
    pub fn find(source: &Source, seed: u64, may_untie: bool) -> Result<Option<Self>> {
        let is_changed = CalibrationRecord::read(source)?.is_some_and(|record| !record.is_empty());
        if is_changed || Hadamard::is_described_in(&source.metadata) {
            return Ok(None);
        }
        let untied = untied(source);
        let model = brisq_models::build(&untied, &GraphOptions::default())?;
        let wiring = Wiring::new(&untied, &model);
        // llama.cpp loads no output matrix for BitNet.
        let is_bitnet = model.description.architecture.starts_with("bitnet");
        let must_stay_tied = source.get(OUTPUT).is_none() && (is_bitnet || !may_untie);
        // Prediction layers read the stream, and aren't in this graph.
        let has_prediction_layers = brisq_models::has_prediction_tensors(source);
        let must_keep_stream = must_stay_tied || has_prediction_layers || may_have_projector(source);
        let stream = if must_keep_stream { None } else { residual::find(&wiring) };
        let rotates_stream = stream.is_some();
        let residual::Stream { mut folds, norms } = stream.unwrap_or_default();
        heads::add(&wiring, &mut folds);
        if folds.is_empty() {
            return Ok(None);
        }
        let mut record = CalibrationRecord::default();
        record.seed = seed;
        record.folds = folds;
        let unfolded = if rotates_stream { untied } else { source.clone() };
        Ok(Some(Self { unfolded, record, norms }))
    }

    /// Whether the residual stream is rotated, which gains most. Otherwise only attention's values are.
    pub fn rotates_stream(&self) -> bool {
        self.record.rotates_stream()
    }

    /// The model as it was, but with an output matrix of its own if the folds need one.
    pub fn unfolded(&self) -> &Source {
        &self.unfolded
    }

    /// The model with the folds and their record. The tensors that change are F32, and are computed when they are read.
    pub fn folded(&self) -> Result<Source> {
        let mut folded = self.unfolded.clone();
        self.record.describe_in(&mut folded.metadata);
        for name in &self.norms {
            let norm = self.unfolded.tensor(name)?;
            folded.insert(name, Tensor::from_f32(&vec![1.0; norm.value_count()]).reshape(norm.dims())?);
        }
        for (name, fold) in &self.record.folds {
            let original = self.unfolded.tensor(name)?.clone();
            let dims = original.dims().to_vec();
            let fold = fold.clone();
            let seed = self.record.seed;
            folded.insert(name, lazy(DType::F32, &dims, move || apply(&original, &fold, seed))?);
        }
        Ok(folded)
    }
}

/// The final norm's weight is folded into the output matrix, and must stay out of the embedding.
fn untied(source: &Source) -> Source {
    let mut untied = source.clone();
    if source.get(OUTPUT).is_none() {
        for part in ["weight", "scale"] {
            if let Some(tensor) = source.get(&format!("token_embd.{part}")) {
                untied.insert(format!("output.{part}"), tensor.clone());
            }
        }
    }
    untied
}

/// A projector is a file of its own that writes to the residual stream, and so would miss the rotation.
fn may_have_projector(source: &Source) -> bool {
    let has_image_positions = source.metadata.iter().any(|(key, _)| key.ends_with(".rope.dimension_sections"));
    let tokens = source.metadata.get::<&Strings>("tokenizer.ggml.tokens").ok().flatten();
    let is_for_media = |token: &[u8]| MEDIA_TOKENS.iter().any(|known| known.as_bytes() == token);
    has_image_positions || tokens.is_some_and(|tokens| tokens.iter().any(is_for_media))
}

/// The folded tensor's bytes as F32.
fn apply(original: &Tensor, fold: &Fold, seed: u64) -> Result<Vec<u8>> {
    let dtype = original.dtype();
    let cols = original.row_len();
    let rows = original.dims().get(1).copied().unwrap_or(1);
    // Rows that are mixed must be decoded together.
    let rows_at_once = if fold.rows.count > 0 { rows } else { TASK_ROWS };
    let mut bytes = vec![0; original.value_count() * size_of::<f32>()];
    let data = original.data()?;
    let parts = data.par_chunks(rows_at_once * row_bytes(dtype, cols));
    parts.zip(bytes.par_chunks_mut(rows_at_once * cols * size_of::<f32>())).try_for_each(|(part, bytes)| {
        let mut values = decoded(dtype, part, cols)?;
        values.par_chunks_mut(TASK_ROWS * cols).for_each(|rows| fold.apply_to_columns(seed, rows, cols));
        fold.rows.rotate(seed, &mut values, 0..rows, cols);
        brisq_quant::encode(DType::F32, &values, bytes).map_err(Error::from)
    })?;
    Ok(bytes)
}
