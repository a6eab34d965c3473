//! What all the steps of a calibration work on.

use std::path::Path;
use std::sync::Arc;

use brisq_formats::Tensor;
use brisq_models::{Hadamard, ModelGraph, Weight};
use tensor_ir::{DType, Device, Value};

use crate::Types;
use crate::error::Result;
use crate::meter::{self, Meter};
use crate::weights::{Matrix, weight_of};

pub(crate) struct Job<'a> {
    pub(crate) model: &'a ModelGraph,
    pub(crate) types: Types,
    pub(crate) rotation: Option<Arc<Hadamard>>,
    pub(crate) sequences: &'a [Vec<u32>],
    /// How many of them, from the first on, the matrices are rounded on. The others are kept for tuning, and go through
    /// the float model alone.
    pub(crate) fitted: usize,
    /// The weights of all the matrices that are to be rounded.
    pub(crate) weight_count: usize,
    pub(crate) device: Device,
    pub(crate) meter: &'a Meter,
    /// Where work is saved.
    pub(crate) folder: &'a Path,
}

impl<'a> Job<'a> {
    pub(crate) fn weight(&self, value: Value) -> &'a Weight {
        weight_of(self.model, value)
    }

    pub(crate) fn tuning_share(&self) -> u64 {
        meter::tuning_share(self.sequences.len(), self.fitted)
    }

    pub(crate) fn matrix(&self, value: Value) -> Matrix {
        let weight = self.weight(value);
        let rotation = self.rotation.clone().filter(|rotation| rotation.covers(&weight.name));
        Matrix { tensor: weight.tensor.clone(), rotation }
    }

    /// What stands for a weight of the float model: eight bits run faster, and are far finer than the result.
    pub(crate) fn float_tensor(&self, value: Value) -> Result<Tensor> {
        self.light_tensor(value, DType::Q8_0)
    }

    /// A weight that is to be rounded, rounded plainly to `dtype` when it is read. Any other stays as it is.
    pub(crate) fn light_tensor(&self, value: Value, dtype: DType) -> Result<Tensor> {
        let weight = self.weight(value);
        if self.types.contains_key(&weight.name) {
            self.matrix(value).plainly(dtype)
        } else {
            Ok(weight.tensor.clone())
        }
    }
}
