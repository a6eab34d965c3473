//! Control vectors in llama.cpp's format: the tensor `direction.N` is added to the output of layer `N`.

use std::ops::RangeInclusive;
use std::path::Path;

use brisq_formats::Source;

use super::{other_model, unsupported};
use crate::arch::{self, Architecture};
use crate::{Description, Error, Result, values};

#[derive(Clone, Debug)]
pub(super) struct ControlVector {
    pub(super) source: Source,
    layers: RangeInclusive<usize>,
}

/// A layer may have several directions, as `direction.N.ANYTHING`.
fn layer_of(name: &str) -> Option<usize> {
    name.strip_prefix("direction.")?.split('.').next()?.parse().ok()
}

impl ControlVector {
    pub(super) fn open(path: &Path, layers: RangeInclusive<usize>) -> Result<Self> {
        let source = brisq_formats::open_gguf(path)?;
        let own_layers: Vec<usize> = source.tensors().filter_map(|(name, _)| layer_of(name)).collect();
        if own_layers.is_empty() {
            return Err(Error::new("this is no control vector: it has no tensor direction.N; check the path"));
        }
        if !own_layers.iter().any(|layer| layers.contains(layer)) {
            let (first, last) = layers.into_inner();
            return Err(Error::new(format!("it has no direction for layers {first} to {last}; choose other layers")));
        }
        Ok(Self { source, layers })
    }

    /// Adds its directions, times `scale`, to each layer's sum.
    pub(super) fn add_to(
        &self,
        sums: &mut [Option<Vec<f32>>],
        scale: f32,
        architecture: &Architecture,
        model: &Description,
    ) -> Result<()> {
        let path = self.source.path();
        // Writers put an architecture or a model type here, or nothing of use.
        let hint = self.source.metadata.get::<&str>("controlvector.model_hint").ok().flatten().unwrap_or_default();
        if arch::is_another(hint, architecture) {
            return Err(other_model(path, format_args!("it names {hint}, and the model is {}", model.architecture)));
        }
        for (name, tensor) in self.source.tensors() {
            let layer = layer_of(name).ok_or_else(|| unsupported(path, format_args!("the tensor {name}")))?;
            if layer >= model.layers || tensor.dims() != [model.width] {
                let Description { layers, width, .. } = model;
                let cause = format_args!("{name} is {tensor:?}, and the model has {layers} layers of width {width}");
                return Err(other_model(path, cause));
            }
            if !self.layers.contains(&layer) {
                continue;
            }
            let direction = values::decode(tensor).map_err(|error| error.in_file(path))?;
            if !direction.iter().all(|value| value.is_finite()) {
                return Err(Error::new(format!("direction.{layer} isn't finite; make the vector again")).in_file(path));
            }
            let sum = sums[layer].get_or_insert_with(|| vec![0.0; model.width]);
            for (sum, value) in sum.iter_mut().zip(direction) {
                *sum += scale * value;
            }
        }
        Ok(())
    }
}
