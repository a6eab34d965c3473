//! From the source's tensors to the graph's weights, with every shape checked and every tensor accounted for.

use brisq_formats::{Tensor, layer_of};
use tensor_ir::{DType, Value};

use super::Builder;
use crate::import::names;
use crate::refusal::{damaged, unsupported};
use crate::{Result, Weight, values};

/// Writers differ on dimensions of one, which change nothing.
pub(crate) fn same_shape(a: &[usize], b: &[usize]) -> bool {
    a.iter().filter(|&&dim| dim != 1).eq(b.iter().filter(|&&dim| dim != 1))
}

impl<'a> Builder<'a> {
    pub(super) fn full_name(&self, name: &str) -> String {
        self.layer.map_or_else(|| name.to_owned(), |layer| format!("blk.{layer}.{name}"))
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.source.get(&self.full_name(name)).is_some()
    }

    /// Insists on a tensor that the layers take as optional.
    pub(crate) fn require(&self, name: &str) -> Result<&'a Tensor> {
        let name = self.full_name(name);
        match self.source.get(&name) {
            None if self.source.path().is_dir() => {
                Err(damaged(format_args!("the tensor {} is missing", self.shown(&name))))
            }
            _ => self.source.tensor(&name),
        }
    }

    /// Accounts for a tensor that has no bearing on the result, if it's there.
    pub(crate) fn ignore(&mut self, name: &str) {
        self.used.insert(self.full_name(name));
    }

    /// The same for all of a linear layer or a norm, with its adapters.
    pub(crate) fn ignore_module(&mut self, name: &str) {
        for part in ["weight", "bias", "scale", "input_scale"] {
            self.ignore(&format!("{name}.{part}"));
        }
        let matrix = self.full_name(&format!("{name}.weight"));
        self.adapters.loras.iter_mut().for_each(|lora| lora.ignore(&matrix));
    }

    /// Insists on a bias for each of these matrices that the file has.
    pub(crate) fn require_biases(&self, names: &[&str]) -> Result<()> {
        let mut present = names.iter().filter(|name| self.has(&format!("{name}.weight")));
        present.try_for_each(|name| self.require(&format!("{name}.bias")).map(drop))
    }

    /// A tensor's whole name, with the one that it has on disk if that differs.
    fn shown(&self, name: &str) -> String {
        let original = names::original_name(self.architecture, name).filter(|_| self.source.path().is_dir());
        original.map_or_else(|| name.to_owned(), |original| format!("{name} ({original})"))
    }

    /// A tensor of this shape, row length first.
    pub(super) fn tensor(&mut self, name: &str, dims: &[usize]) -> Result<&'a Tensor> {
        let (tensor, name) = (self.require(name)?, self.full_name(name));
        if !same_shape(tensor.dims(), dims) || tensor.dtype() == DType::I32 {
            let name = self.shown(&name);
            return Err(damaged(format_args!("the tensor {name} is {tensor:?}, but the settings call for {dims:?}")));
        }
        self.used.insert(name);
        Ok(tensor)
    }

    /// A weight in the type that it's stored in.
    pub(super) fn matrix(&mut self, name: &str, dims: &[usize]) -> Result<Value> {
        let tensor = self.tensor(name, dims)?.clone();
        self.weight(self.full_name(name), tensor, dims[0])
    }

    /// An F32 weight with rows of `cols`.
    pub(super) fn table(&mut self, name: &str, cols: usize, rows: usize) -> Result<Value> {
        let tensor = values::to_f32(self.tensor(name, &[cols, rows])?)?;
        self.weight(self.full_name(name), tensor, cols)
    }

    /// An F32 weight of one row.
    pub(crate) fn vector(&mut self, name: &str, len: usize) -> Result<Value> {
        self.table(name, len, 1)
    }

    /// The values of a short vector, which are all finite.
    pub(crate) fn numbers(&mut self, name: &str, len: usize) -> Result<Vec<f32>> {
        let numbers = values::decode(self.tensor(name, &[len])?)?;
        match numbers.iter().find(|number| !number.is_finite()) {
            Some(number) => Err(damaged(format_args!("the tensor {} holds {number}", self.full_name(name)))),
            None => Ok(numbers),
        }
    }

    /// Adds a weight with rows of `cols`, unless there is one of this whole name.
    pub(super) fn weight(&mut self, name: String, tensor: Tensor, cols: usize) -> Result<Value> {
        if let Some(&value) = self.weights_by_name.get(&name) {
            return Ok(value);
        }
        let value = self.graph.weight(tensor.dtype(), tensor.value_count() / cols, cols);
        let value = value.map_err(|error| damaged(format_args!("the tensor {name} can't be used: {error}")))?;
        self.weights_by_name.insert(name.clone(), value);
        self.weights.push(Weight { value, name, tensor });
        Ok(value)
    }

    pub(super) fn refuse_unused_tensors(&self) -> Result<()> {
        let Some((name, _)) = self.source.tensors().find(|(name, _)| !self.used.contains(*name)) else { return Ok(()) };
        let (layers, architecture) = (self.description.layers, self.architecture.name);
        let (is_beyond, name) = (layer_of(name).is_some_and(|layer| layer >= layers), self.shown(name));
        Err(if is_beyond {
            damaged(format_args!("it has the tensor {name}, but {architecture}.block_count allows {layers} layers"))
        } else {
            unsupported(format_args!("a {architecture} model with the tensor {name}"))
        })
    }
}
