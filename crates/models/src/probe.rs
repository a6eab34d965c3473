//! Values inside a graph that are made outputs too, for tools that study a model.

use tensor_ir::Value;

/// Which values to make outputs of. Every layer then runs on every token, whether it gets logits or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Probe {
    /// What each of the model's matrices multiplies, after any rotation. They have the matrices' names.
    MatrixInputs,
    /// What each layer passes on to the next. They are named `blk.N.output`.
    LayerOutputs,
}

/// An output that a [`Probe`] has added.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tap {
    /// As the probe says.
    pub name: String,
    /// The F32 output.
    pub value: Value,
    /// The values in one vector. A row holds one, or one for each chosen expert.
    pub width: usize,
    /// For experts' matrices: how many there are, and the I32 output with each token's choices.
    pub experts: Option<(usize, Value)>,
}
