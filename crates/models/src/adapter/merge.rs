//! LoRA adapters as changes to a model's stored matrices.
//!
//! The graph applies an update to a layer's plain input and to its finished product. So a change to the stored
//! matrix must make up for that matrix's rotation and scale, for its being fused with others, and for its being tied.

use brisq_formats::{Source, Tensor};

use super::{Adapter, AdapterFile, LoraUpdate};
use crate::builder::Rotation;
use crate::{Error, GraphOptions, Hadamard, Result, arch, text, values};

const EMBEDDING: &str = "token_embd.weight";
const OUTPUT: &str = "output.weight";

/// An update, with the stored matrix and the rows that the graph has applied it to.
pub(crate) struct AppliedLora {
    /// The adapter's file, for messages.
    pub(crate) path: std::path::PathBuf,
    pub(crate) matrix: String,
    pub(crate) first_row: usize,
    pub(crate) is_embedding: bool,
    pub(crate) update: LoraUpdate,
}

/// A low-rank product to add to some rows of a stored matrix, or of each expert's.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LoraDelta {
    /// The matrix's name.
    pub matrix: String,
    /// The first row that changes.
    pub first_row: usize,
    /// F32 `[rank, rows, experts]`: how much of each direction each row gets.
    pub amounts: Tensor,
    /// F32 `[columns, rank, experts]`.
    pub directions: Tensor,
}

/// The changes to `source` that have the effect of the LoRA `adapters`, after the same checks as for running them.
/// A tied embedding that they change, in either of its uses, is first copied to an output matrix.
pub fn lora_deltas(source: &mut Source, adapters: &[Adapter]) -> Result<Vec<LoraDelta>> {
    let path = source.path().to_owned();
    list_deltas(source, adapters).map_err(|error| error.in_file(path))
}

fn list_deltas(source: &mut Source, adapters: &[Adapter]) -> Result<Vec<LoraDelta>> {
    if let Some(vector) = adapters.iter().find(|adapter| matches!(adapter.file, AdapterFile::Control(_))) {
        return Err(Error::new("a control vector changes no matrix; apply it at run time").in_file(vector.path()));
    }
    let options = GraphOptions { adapters: adapters.to_vec(), ..GraphOptions::default() };
    let applied = text::applied_loras(source, &options)?;
    let is_tied = source.get(OUTPUT).is_none() && !arch::of(source)?.is_encoder;
    if is_tied && applied.iter().any(|applied| [EMBEDDING, OUTPUT].contains(&applied.matrix.as_str())) {
        untie(source)?;
    }
    let rotation = Rotation::read(source)?;
    applied.into_iter().map(|applied| delta(source, rotation.as_ref(), applied)).collect()
}

fn untie(source: &mut Source) -> Result<()> {
    for part in ["weight", "scale"] {
        if let Some(tensor) = source.get(&format!("token_embd.{part}")).cloned() {
            source.insert(format!("output.{part}"), tensor);
        }
    }
    Hadamard::untie(&mut source.metadata)
}

fn delta(source: &Source, rotation: Option<&Rotation>, applied: AppliedLora) -> Result<LoraDelta> {
    let AppliedLora { path, matrix, first_row, is_embedding, update: LoraUpdate { a, b, scale } } = applied;
    for half in [&a, &b] {
        if !values::decode(half).map_err(|error| error.in_file(&path))?.iter().all(|value| value.is_finite()) {
            let message = format!("its change to {matrix} holds NaN or infinite weights; download or train it again");
            return Err(Error::new(message).in_file(path));
        }
    }
    let stored = source.tensor(&matrix)?;
    let rank = b.row_len();
    let cols = stored.row_len();
    let experts: usize = stored.dims().iter().skip(2).product();
    let (amounts, directions) = if is_embedding { (a, b) } else { (b, a) };
    let rows = amounts.value_count() / rank / experts;

    // The graph multiplies the stored matrix by its `.scale`, so the change is divided by that.
    let own_scales = source.get(&matrix.replace(".weight", ".scale")).filter(|_| !matrix.contains("ffn_gate_inp."));
    let own_scales = own_scales.map_or(Ok(vec![1.0; experts]), values::decode)?;
    let amounts = values::derive(&amounts, &[rank, rows, experts], move |mut amounts| {
        for (amounts, own_scale) in amounts.chunks_mut(rank * rows).zip(&own_scales) {
            for amount in amounts.iter_mut() {
                *amount *= scale / own_scale;
            }
        }
        Ok(amounts)
    })?;

    let row_rotation = match rotation {
        Some(rotation) => rotation.of_rows(arch::of(source)?.settings(source), &matrix, cols)?,
        None => None,
    };
    let directions = values::derive(&directions, &[cols, rank, experts], move |mut directions| {
        if is_embedding {
            directions = (0..rank * cols).map(|at| directions[at % cols * rank + at / cols]).collect();
        }
        if let Some(rotation) = &row_rotation {
            for direction in directions.chunks_mut(cols) {
                rotation.apply(direction);
            }
        }
        Ok(directions)
    })?;
    Ok(LoraDelta { matrix, first_row, amounts, directions })
}
