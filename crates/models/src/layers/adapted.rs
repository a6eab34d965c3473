//! Adapters as ops in the graph.

use brisq_formats::Tensor;
use tensor_ir::{Op, Value};

use super::Builder;
use super::linear::Shape;
use crate::Result;
use crate::adapter::{Applied, Update};

/// An update's two matrices in the graph, and its scale.
type Loaded = (Value, Value, f32);

impl Builder<'_> {
    /// Adds each LoRA's change to `y`, the product of `x` and `NAME.weight`. Here `x` is never rotated.
    pub(super) fn adapt(&mut self, x: Value, mut y: Value, name: &str, shape: Shape) -> Result<Value> {
        for (a, b, scale) in self.updates(name, &shape.dims(), false)? {
            let h = self.multiply(x, a, shape.choice)?;
            let h = self.scale(h, scale)?;
            let h = self.multiply(h, b, shape.choice)?;
            y = self.add(y, h)?;
        }
        Ok(y)
    }

    /// The same for the rows that were looked up in `NAME.weight`.
    pub(super) fn adapt_rows(&mut self, mut rows: Value, name: &str) -> Result<Value> {
        for (a, b, scale) in self.updates(name, &[self.cols(rows), self.description.vocabulary], true)? {
            let h = self.op(Op::Gather, &[a, self.token_ids])?;
            let h = self.scale(h, scale)?;
            let h = self.multiply(h, b, None)?;
            rows = self.add(rows, h)?;
        }
        Ok(rows)
    }

    /// Adds the control vectors' direction to a layer's output.
    pub(super) fn steer(&mut self, x: Value, layer: usize) -> Result<Value> {
        let Some(direction) = self.adapters.directions[layer].take() else { return Ok(x) };
        let direction = self.weight(self.full_name("direction"), Tensor::from_f32(&direction), direction.len())?;
        self.add(x, direction)
    }

    /// Notes that the updates after the `earlier` ones are for a part of `FUSED.weight`.
    pub(super) fn move_updates(&mut self, earlier: usize, fused: &str, first_row: usize) {
        let matrix = self.full_name(&format!("{fused}.weight"));
        for applied in &mut self.adapters.applied[earlier..] {
            (applied.matrix, applied.first_row) = (matrix.clone(), first_row);
        }
    }

    fn updates(&mut self, name: &str, dims: &[usize], is_table: bool) -> Result<Vec<Loaded>> {
        let matrix = self.full_name(&format!("{name}.weight"));
        let mut loaded = Vec::new();
        for index in 0..self.adapters.loras.len() {
            let lora = &mut self.adapters.loras[index];
            let Some(update) = lora.take(&matrix, dims, is_table)? else { continue };
            let Update { a, b, scale } = update.clone();
            let path = lora.path.clone();
            self.adapters.applied.push(Applied { path, matrix: matrix.clone(), first_row: 0, is_table, update });
            let rank = b.row_len();
            let a = self.weight(format!("{matrix}.lora_a.{index}"), a, if is_table { rank } else { dims[0] })?;
            loaded.push((a, self.weight(format!("{matrix}.lora_b.{index}"), b, rank)?, scale));
        }
        Ok(loaded)
    }
}
