//! The outputs that a probe adds.

use tensor_ir::Value;

use super::linear::Shape;
use super::{Builder, graph_error};
use crate::{Probe, Result, Tap};

impl Builder<'_> {
    pub(super) fn tap_matrix_input(&mut self, x: Value, matrix: &str, shape: Shape) -> Result<()> {
        let experts = shape.choice.map(|choice| (choice.experts, choice.ids));
        self.tap(Probe::MatrixInputs, matrix, x, shape.inputs, experts)
    }

    pub(super) fn tap_layer_output(&mut self, x: Value) -> Result<()> {
        self.tap(Probe::LayerOutputs, "output", x, self.cols(x), None)
    }

    fn tap(
        &mut self,
        probe: Probe,
        name: &str,
        value: Value,
        width: usize,
        experts: Option<(usize, Value)>,
    ) -> Result<()> {
        if self.limits.probe == Some(probe) {
            let mut outputs = std::iter::once(value).chain(experts.map(|(_, ids)| ids));
            outputs.try_for_each(|value| self.graph.output(value)).map_err(graph_error)?;
            self.taps.push(Tap { name: self.full_name(name), value, width, experts });
        }
        Ok(())
    }
}
