//! Changes to a model that become part of its graph: low-rank adapters and control vectors.

mod control;
mod lora;
mod merge;
mod peft;

use std::ops::RangeInclusive;
use std::path::Path;

use brisq_formats::{MappedFiles, Source};

use self::control::ControlVector;
pub(crate) use self::lora::{Lora, Update};
pub(crate) use self::merge::Applied;
pub use self::merge::{Change, lora_changes};
use self::peft::Peft;
use crate::arch::Architecture;
use crate::refusal::printable;
use crate::settings::Settings;
use crate::{Description, Error, Result};

/// An adapter's file, for [`Limits::adapters`](crate::Limits::adapters). Whether it fits a model is checked when
/// that's built. The effects of several add up.
#[derive(Clone, Debug)]
pub struct Adapter {
    kind: Kind,
    scale: f32,
}

#[derive(Clone, Debug)]
enum Kind {
    Gguf(Source),
    Peft(Peft),
    Control(ControlVector),
}

impl Adapter {
    /// Opens a LoRA adapter: a GGUF file as llama.cpp's converter writes it, or a PEFT folder. A `scale` of one gives
    /// it the strength that it was trained with.
    pub fn lora(path: impl AsRef<Path>, scale: f32) -> Result<Self> {
        let path = path.as_ref();
        let kind = match peft::folder_of(path) {
            Some(folder) => Peft::open(folder).map(Kind::Peft),
            None => lora::open_gguf(path).map(Kind::Gguf),
        };
        Self::new(kind, scale).map_err(|error| error.in_file(path))
    }

    /// Opens a control vector in llama.cpp's format. Its directions, times `scale`, are added to the outputs of those
    /// of `layers` that it has one for. Layers count from zero.
    pub fn control_vector(path: impl AsRef<Path>, scale: f32, layers: RangeInclusive<usize>) -> Result<Self> {
        let path = path.as_ref();
        Self::new(ControlVector::open(path, layers).map(Kind::Control), scale).map_err(|error| error.in_file(path))
    }

    /// The GGUF file or the PEFT folder that it was read from.
    pub fn path(&self) -> &Path {
        match &self.kind {
            Kind::Gguf(source) => source.path(),
            Kind::Peft(peft) => peft.folder(),
            Kind::Control(vector) => vector.source.path(),
        }
    }

    /// The mapped files that its weights are read from.
    pub fn files(&self) -> &MappedFiles {
        match &self.kind {
            Kind::Gguf(source) => &source.files,
            Kind::Peft(peft) => &peft.weights.files,
            Kind::Control(vector) => &vector.source.files,
        }
    }

    fn new(kind: Result<Kind>, scale: f32) -> Result<Self> {
        if !scale.is_finite() {
            return Err(Error::new(format!("its scale is {scale}; give a finite number")));
        }
        Ok(Self { kind: kind?, scale })
    }
}

/// Adapters in the terms of one model.
pub(crate) struct Fitted {
    pub(crate) loras: Vec<Lora>,
    /// The updates that the graph has taken from `loras`.
    pub(crate) applied: Vec<Applied>,
    /// For each layer, the sum of the control vectors' directions.
    pub(crate) directions: Vec<Option<Vec<f32>>>,
}

pub(crate) fn fit(
    adapters: &[Adapter],
    architecture: &Architecture,
    settings: Settings,
    model: &Description,
) -> Result<Fitted> {
    let mut fitted = Fitted { loras: Vec::new(), applied: Vec::new(), directions: vec![None; model.layers] };
    for &Adapter { ref kind, scale } in adapters {
        match kind {
            Kind::Gguf(source) => fitted.loras.push(Lora::from_gguf(source, scale, architecture.name)?),
            Kind::Peft(peft) => fitted.loras.push(peft.fit(scale, architecture, settings)?),
            Kind::Control(vector) => vector.add_to(&mut fitted.directions, scale, model)?,
        }
    }
    Ok(fitted)
}

fn other_model(path: &Path, cause: impl std::fmt::Display) -> Error {
    let cause = printable(cause);
    Error::new(format!("this adapter is for another model: {cause}; use the model that it was made for")).in_file(path)
}

fn unsupported(path: &Path, what: impl std::fmt::Display) -> Error {
    let what = printable(what);
    Error::new(format!("{what} is not supported in an adapter; merge it into its model instead")).in_file(path)
}
