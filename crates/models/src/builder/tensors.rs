//! From the source's tensors to the graph's weights, with every shape checked and every tensor accounted for.

use brisq_formats::Tensor;
use tensor_ir::{DType, Value};

use super::{Builder, Modality};
use crate::refusal::damaged;
use crate::{Result, Weight, values};

/// Compares two shapes without their dimensions of one, on which writers differ.
pub(crate) fn same_shape(a: &[usize], b: &[usize]) -> bool {
    a.iter().filter(|&&dim| dim != 1).eq(b.iter().filter(|&&dim| dim != 1))
}

impl<'a, M: Modality> Builder<'a, M> {
    /// A tensor's name in the file, with the current layer's prefix.
    pub(crate) fn full_name(&self, name: &str) -> String {
        match self.layer {
            Some(layer) => format!("{}{layer}.{name}", M::LAYER_PREFIX),
            None => name.to_owned(),
        }
    }

    /// A tensor's full name for messages. If the model is a folder, the name that it has there follows.
    pub(crate) fn display_name(&self, full_name: &str) -> String {
        match self.state.hugging_face_name(full_name) {
            Some(original) if self.source.path().is_dir() => format!("{full_name} ({original})"),
            _ => full_name.to_owned(),
        }
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.source.get(&self.full_name(name)).is_some()
    }

    /// Fails unless the file has this tensor.
    pub(crate) fn require(&self, name: &str) -> Result<&'a Tensor> {
        let name = self.full_name(name);
        if self.source.get(&name).is_none() && self.source.path().is_dir() {
            return Err(damaged(format_args!("the tensor {} is missing", self.display_name(&name))));
        }
        self.source.tensor(&name)
    }

    /// Fails unless each of these modules that the file has comes with a bias.
    pub(crate) fn require_biases(&self, names: &[&str]) -> Result<()> {
        for name in names {
            if self.has(&format!("{name}.weight")) {
                self.require(&format!("{name}.bias"))?;
            }
        }
        Ok(())
    }

    /// Lets the file have a tensor that has no bearing on the result.
    pub(crate) fn ignore(&mut self, name: &str) {
        self.used_tensors.insert(self.full_name(name));
    }

    /// Ignores all the tensors of a linear layer or a norm, and its LoRA.
    pub(crate) fn ignore_module(&mut self, name: &str) {
        for part in ["weight", "bias", "scale", "input_scale"] {
            self.ignore(&format!("{name}.{part}"));
        }
        let matrix = self.full_name(&format!("{name}.weight"));
        for lora in &mut self.loras {
            lora.ignore(&matrix);
        }
    }

    /// Ignores the tensors whose full names start with `prefix`.
    pub(crate) fn ignore_prefix(&mut self, prefix: &str) {
        for (name, _) in self.source.tensors() {
            if name.starts_with(prefix) {
                self.used_tensors.insert(name.to_owned());
            }
        }
    }

    /// Ignores all the tensors of a layer that doesn't run.
    pub(crate) fn ignore_layer(&mut self, layer: usize) {
        self.ignore_prefix(&format!("{}{layer}.", M::LAYER_PREFIX));
    }

    /// The name of a tensor that was neither used nor ignored. The model would give wrong results without it.
    pub(crate) fn unused_tensor(&self) -> Option<&'a str> {
        self.source.tensors().map(|(name, _)| name).find(|name| !self.used_tensors.contains(*name))
    }

    /// Takes a tensor, which must have this shape. The length of a row comes first.
    pub(crate) fn tensor(&mut self, name: &str, dims: &[usize]) -> Result<&'a Tensor> {
        let tensor = self.require(name)?;
        let name = self.full_name(name);
        if !same_shape(tensor.dims(), dims) || tensor.dtype() == DType::I32 {
            let name = self.display_name(&name);
            return Err(damaged(format_args!("the tensor {name} is {tensor:?}, but the settings call for {dims:?}")));
        }
        self.used_tensors.insert(name);
        Ok(tensor)
    }

    /// Adds a tensor as a weight that may be quantized.
    pub(crate) fn matrix(&mut self, name: &str, dims: &[usize]) -> Result<Value> {
        let stored = self.tensor(name, dims)?;
        let tensor = if self.layer.is_some() { self.state.layer_matrix(stored)? } else { stored.clone() };
        self.weight(self.full_name(name), tensor, dims[0])
    }

    /// Adds a tensor as an F32 weight.
    pub(crate) fn f32_matrix(&mut self, name: &str, cols: usize, rows: usize) -> Result<Value> {
        let tensor = values::to_f32(self.tensor(name, &[cols, rows])?)?;
        self.weight(self.full_name(name), tensor, cols)
    }

    /// Adds a tensor as an F32 weight of one row.
    pub(crate) fn vector(&mut self, name: &str, len: usize) -> Result<Value> {
        self.f32_matrix(name, len, 1)
    }

    /// Reads a short vector, all of whose values must be finite.
    pub(crate) fn read_vector(&mut self, name: &str, len: usize) -> Result<Vec<f32>> {
        let numbers = values::decode(self.tensor(name, &[len])?)?;
        match numbers.iter().find(|number| !number.is_finite()) {
            Some(number) => Err(damaged(format_args!("the tensor {} holds {number}", self.full_name(name)))),
            None => Ok(numbers),
        }
    }

    /// Adds a weight with rows of `cols`, unless there already is one with this full name.
    pub(crate) fn weight(&mut self, name: String, tensor: Tensor, cols: usize) -> Result<Value> {
        if let Some(&value) = self.weights_by_name.get(&name) {
            return Ok(value);
        }
        let value = self
            .graph
            .weight(tensor.dtype(), tensor.value_count() / cols, cols)
            .map_err(|error| damaged(format_args!("the tensor {name} can't be used: {error}")))?;
        self.weights_by_name.insert(name.clone(), value);
        self.weights.push(Weight { value, name, tensor });
        Ok(value)
    }
}
