//! The rows of images, in place of tokens' embeddings.

use tensor_ir::{DType, Op, Value};

use super::{Builder, graph_error};
use crate::{ImageInputs, Result};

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
}
