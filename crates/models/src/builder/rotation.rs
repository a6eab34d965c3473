//! How a graph makes up for [rotated](Hadamard) weights.
//!
//! A rotated matrix's input becomes `H·(D·x)`, and a row looked up in a rotated table becomes `D·(H·z)`.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use brisq_formats::{Source, Tensor};
use tensor_ir::{Value, op};

use super::{Builder, Modality};
use crate::Result;
use crate::hadamard::{Hadamard, PREFIX};
use crate::refusal::unsupported;
use crate::settings::Settings;

pub(crate) struct Rotation {
    hadamard: Arc<Hadamard>,
    /// The rotated matrices and tables that the graph has made up for.
    used_matrices: BTreeSet<String>,
    used_tables: BTreeSet<String>,
    /// The rotated form of each input so far. Matrices that share an input share its rotation.
    rotated_inputs: HashMap<Value, Value>,
}

impl Rotation {
    pub(crate) fn read(source: &Source) -> Result<Option<Self>> {
        let Some(hadamard) = Hadamard::read(source)? else { return Ok(None) };
        Ok(Some(Self {
            hadamard: Arc::new(hadamard),
            used_matrices: BTreeSet::new(),
            used_tables: BTreeSet::new(),
            rotated_inputs: HashMap::new(),
        }))
    }

    /// What was done to each row of the matrix or table of this name, if it is rotated.
    pub(crate) fn of_rows(&self, settings: Settings, name: &str, width: usize) -> Result<Option<RowRotation>> {
        if !self.hadamard.covers(name) {
            return Ok(None);
        }
        self.hadamard.signs(name, width)?;
        let regrouping = self.regrouping(settings, name, width)?;
        Ok(Some(RowRotation { regrouping, hadamard: Arc::clone(&self.hadamard) }))
    }

    /// How the inputs of the matrix of this name are reordered before they are rotated.
    fn regrouping(&self, settings: Settings, name: &str, width: usize) -> Result<Option<op::Transpose>> {
        if !self.hadamard.groups_value_heads || !name.ends_with(".ssm_out.weight") {
            return Ok(None);
        }
        let value_heads = settings.count("ssm.time_step_rank")?;
        let key_heads = settings.count("ssm.group_count")?;
        Ok(Some(op::Transpose::new(value_heads / key_heads, width / value_heads)))
    }

    /// Refuses a rotated tensor that the graph hasn't used as a matrix or as an embedding.
    pub(crate) fn refuse_unused(&self) -> Result<()> {
        let Hadamard { matrices, tables, .. } = &*self.hadamard;
        match matrices.difference(&self.used_matrices).chain(tables.difference(&self.used_tables)).next() {
            Some(name) => Err(unsupported(format_args!("the rotation of {name} that {PREFIX}* asks for"))),
            None => Ok(()),
        }
    }

    /// The signs for the rows of a tensor, repeated to fill `cols`.
    fn signs(&self, name: &str, width: usize, cols: usize) -> Result<Option<Tensor>> {
        Ok(self.hadamard.signs(name, width)?.map(|signs| Tensor::from_f32(&signs.repeat(cols / width))))
    }
}

/// The rotation of one matrix's rows, which is the same as that of its inputs.
pub(crate) struct RowRotation {
    regrouping: Option<op::Transpose>,
    hadamard: Arc<Hadamard>,
}

impl RowRotation {
    pub(crate) fn apply(&self, row: &mut [f32]) {
        if let Some(op::Transpose { outer, width, .. }) = self.regrouping {
            let plain = row.to_vec();
            let inner = row.len() / outer / width;
            for (head, values) in row.chunks_mut(width).enumerate() {
                values.copy_from_slice(&plain[(head % outer * inner + head / outer) * width..][..width]);
            }
        }
        self.hadamard.apply(row);
    }
}

impl<M: Modality> Builder<'_, M> {
    /// Rotates `x` if the matrix of this name, which has rows of `width`, is stored rotated.
    pub(super) fn rotate_input(&mut self, x: Value, name: &str, width: usize) -> Result<Value> {
        let name = self.full_name(name);
        let cols = self.cols(x);
        let Some(rotation) = &mut self.rotation else { return Ok(x) };
        if !rotation.hadamard.matrices.contains(&name) {
            return Ok(x);
        }
        rotation.used_matrices.insert(name.clone());
        if let Some(&rotated) = rotation.rotated_inputs.get(&x) {
            return Ok(rotated);
        }
        let block = rotation.hadamard.block();
        let signs = rotation.signs(&name, width, cols)?;
        let mut y = x;
        if let Some(regrouping) = rotation.regrouping(self.settings, &name, width)? {
            y = self.op(regrouping, &[y])?;
        }
        y = self.flip_signs(y, signs, width)?;
        y = self.op(op::Hadamard::new(block), &[y])?;
        if let Some(rotation) = &mut self.rotation {
            rotation.rotated_inputs.insert(x, y);
        }
        Ok(y)
    }

    /// Undoes the rotation of rows that were looked up in the embedding of this name, if it is stored rotated.
    pub(super) fn unrotate(&mut self, rows: Value, name: &str) -> Result<Value> {
        let width = self.cols(rows);
        let Some(rotation) = &mut self.rotation else { return Ok(rows) };
        if !rotation.hadamard.tables.contains(name) {
            return Ok(rows);
        }
        rotation.used_tables.insert(name.to_owned());
        let block = rotation.hadamard.block();
        let signs = rotation.signs(name, width, width)?;
        let rows = self.op(op::Hadamard::new(block), &[rows])?;
        self.flip_signs(rows, signs, width)
    }

    fn flip_signs(&mut self, x: Value, signs: Option<Tensor>, width: usize) -> Result<Value> {
        let Some(signs) = signs else { return Ok(x) };
        let cols = self.cols(x);
        let signs = self.weight(format!("{PREFIX}signs.{width}x{}", cols / width), signs, cols)?;
        self.mul(x, signs)
    }
}
