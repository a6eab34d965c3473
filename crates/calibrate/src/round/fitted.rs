//! A block of any type: its codec fits the scales, and then the codes are chosen with feedback.

use brisq_quant::Grid;
use faer::MatMut;
use tensor_ir::DType;

use super::{Block, Rounded};
use crate::error::Result;
use crate::vectors::add_scaled;

pub(super) struct Fitting<'a> {
    dtype: DType,
    indices: &'a [usize],
    /// For each place, its pulls on the earlier places.
    pulls: Vec<Vec<f32>>,
    /// In the order of the stored block.
    importance: Vec<f32>,
}

impl<'a> Fitting<'a> {
    pub(super) fn new(dtype: DType, block: &'a Block<'_>) -> Self {
        let len = block.indices.len();
        let pulls = (0..len).map(|place| (0..place).map(|to| block.pull(place, to)).collect()).collect();
        let mut importance = vec![0.0; len];
        for (&index, weight) in block.indices.iter().zip(block.factor.diagonal().column_vector().iter()) {
            importance[index] = weight * weight;
        }
        Self { dtype, indices: &block.indices, pulls, importance }
    }

    /// Replaces each of the `rows` with what it stores for it.
    pub(super) fn round(&self, rows: MatMut<'_, f32>, rounded: &mut Rounded) -> Result<()> {
        let len = self.indices.len();
        let mut in_order = vec![0.0; len];
        let mut moved = vec![0.0; len];
        let mut codes = vec![0; len];
        let mut values = vec![0.0; len];
        for mut row in rows.row_iter_mut() {
            for (place, &index) in self.indices.iter().enumerate() {
                in_order[index] = row[place];
                moved[place] = row[place];
            }
            let grid = Grid::fit(self.dtype, &in_order, Some(&self.importance))?;
            for (place, &index) in self.indices.iter().enumerate().rev() {
                (codes[index], values[index]) = grid.round(index, moved[place]);
                row[place] = values[index];
                add_scaled(&mut moved, in_order[index] - row[place], &self.pulls[place]);
            }
            rounded.grids.push(grid);
            rounded.codes.extend(&codes);
            rounded.values.extend(&values);
        }
        Ok(())
    }
}
