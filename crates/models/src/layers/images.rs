//! The rows of images, in place of tokens' embeddings.

use tensor_ir::{DType, Op, Value};

use super::{Builder, graph_error};
use crate::settings::Settings;
use crate::{ImageInputs, Limits, Result};

const SECTIONS: &str = "rope.dimension_sections";

/// The numbers in a position. They differ only in images, so one is enough without those.
pub(super) fn position_axes(settings: Settings, limits: &Limits) -> usize {
    if limits.images && settings.metadata.contains(&settings.key(SECTIONS)) { 3 } else { 1 }
}

impl Builder<'_> {
    /// The first layer's input, from what it would be if all were text.
    pub(super) fn with_images(&mut self, x: Value) -> Result<Value> {
        if !self.limits.images {
            return Ok(x);
        }
        let count = self.graph.symbol(self.limits.tokens + 1).map_err(graph_error)?;
        let rows = self.graph.input(DType::F32, count, self.description.width).map_err(graph_error)?;
        let is_text = self.graph.input(DType::F32, self.tokens, 1).map_err(graph_error)?;
        let sources = self.ids(self.tokens, 1)?;
        self.images = Some(ImageInputs { count, rows, sources, is_text });

        let text = self.mul(x, is_text)?;
        let images = self.op(Op::Gather, &[rows, sources])?;
        self.add(text, images)
    }

    /// A row of frequencies for each axis, in which those that follow another axis are zero. The pairs go round the
    /// axes, until down and across have as many as their sections say.
    pub(super) fn by_axis(&self, frequencies: Vec<f32>) -> Result<Vec<f32>> {
        if self.cols(self.positions) == 1 {
            return Ok(frequencies);
        }
        let sections = self.settings.get::<Vec<usize>>(SECTIONS)?.filter(|sections| sections.len() >= 3);
        let sections = sections.ok_or_else(|| self.settings.invalid(SECTIONS, "three numbers or more"))?;
        let mut rows = vec![0.0; 3 * frequencies.len()];
        for (pair, &frequency) in frequencies.iter().enumerate() {
            let axis = if pair / 3 < sections[pair % 3] { pair % 3 } else { 0 };
            rows[axis * frequencies.len() + pair] = frequency;
        }
        Ok(rows)
    }
}
