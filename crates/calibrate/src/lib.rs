//! Rounds a model's weights to few bits so that its outputs change least. This is the engine of `brisq quantize
//! --calibrate`, which `brisq_tools::calibrate` offers whole; docs/quantization.md explains the method.
//!
//! It works on a model's graph, and so for every architecture that generates text.

mod calibration;
mod centring;
mod compute;
mod error;
mod fold;
mod goal;
mod gradient;
mod job;
mod meter;
mod moments;
mod rotation;
mod round;
mod rows;
mod run;
mod saved;
mod scaling;
mod scratch;
mod sensitivity;
mod stages;
mod step;
mod stream;
mod tuning;
mod vectors;
mod weights;

pub use calibration::{Calibration, Options};
pub use error::{Error, Result};
pub use fold::Folding;
pub use saved::{create_folder, discard, is_first_version};
pub use scratch::SCRATCH_FILE;

/// The quantized type that each tensor of these names is to get.
pub type Types = std::collections::BTreeMap<String, tensor_ir::DType>;

/// For some of those names, the types that calibration may choose from.
pub type Choices = std::collections::BTreeMap<String, Vec<tensor_ir::DType>>;
