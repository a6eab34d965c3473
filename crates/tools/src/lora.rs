//! Merges LoRA adapters into their model.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use brisq_formats::{Output, Source, Tensor};
use brisq_models::{Adapter, LoraDelta};
use rayon::prelude::*;
use tensor_ir::{Bytes, DType};

use crate::container::standard;
use crate::error::Result;
use crate::event::{Event, Summary};
use crate::file_type::FileType;
use crate::plan::Plan;
use crate::recode::decode;
use crate::role::{Role, exact_type};

/// Writes `source` to `output` with each of the `adapters` added at its scale. They are GGUF files or PEFT folders.
///
/// The matrices that change become F16, unless they are F32, and other tensors are copied. Zero `threads` means one
/// for each core.
pub fn export_lora(
    source: &Source,
    adapters: &[(PathBuf, f32)],
    output: impl AsRef<Path>,
    threads: usize,
    on_event: impl FnMut(Event<'_>) -> ControlFlow<()>,
) -> Result<Summary> {
    let adapters = adapters.iter().map(|(path, scale)| Adapter::lora(path, *scale)).collect::<Result<Vec<_>, _>>()?;
    Output::check(&output, adapters.iter().map(Adapter::path))?;
    let mut base = source.clone();
    let mut changes: BTreeMap<String, Vec<LoraDelta>> = BTreeMap::new();
    for change in brisq_models::lora_deltas(&mut base, &adapters)? {
        changes.entry(change.matrix.clone()).or_default().push(change);
    }
    let mut merged = base.clone();
    for adapter in &adapters {
        merged.files.extend(adapter.files());
    }
    for (name, changes) in changes.clone() {
        let matrix = base.tensor(&name)?.clone();
        let dims = matrix.dims().to_vec();
        merged.insert(name, Tensor::lazy(DType::F32, &dims, move || changed(&matrix, &changes))?);
    }
    let plan = Plan::new(&merged, |name, tensor| {
        let stored = base.tensor(name)?.dtype();
        Ok(match Role::of(name, tensor, &merged) {
            Role::Exact => exact_type(tensor.dtype()),
            _ if changes.contains_key(name) && stored != DType::F32 => DType::F16,
            _ => standard(stored),
        })
    })?;
    let is_f32 = plan.steps().iter().all(|step| step.to == DType::F32);
    plan.write(output.as_ref(), if is_f32 { FileType::F32 } else { FileType::F16 }.written_id(), threads, on_event)
}

fn changed(matrix: &Tensor, changes: &[LoraDelta]) -> brisq_formats::Result<Bytes> {
    let mut values = decode(matrix)?;
    for LoraDelta { first_row, amounts, directions, .. } in changes {
        let cols = matrix.row_len();
        let rank = amounts.row_len();
        let rows = amounts.dims()[1];
        let experts = amounts.dims()[2];
        let amounts = decode(amounts)?;
        let directions = decode(directions)?;
        let factors = amounts.chunks(rank * rows).zip(directions.chunks(cols * rank));
        for (values, (amounts, directions)) in values.chunks_mut(matrix.value_count() / experts).zip(factors) {
            values[first_row * cols..].par_chunks_mut(cols).zip(amounts.par_chunks(rank)).for_each(|(row, amounts)| {
                for (amount, direction) in amounts.iter().zip(directions.chunks(cols)) {
                    for (value, direction) in row.iter_mut().zip(direction) {
                        *value += amount * direction;
                    }
                }
            });
        }
    }
    Ok(Bytes::from_f32(&values))
}
