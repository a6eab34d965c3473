//! A block of any type: its codec fits the scales, and then the codes are chosen with feedback.

use brisq_quant::Grid;
use faer::MatMut;
use tensor_ir::DType;

use super::Block;
use crate::error::Result;

/// Replaces each row of `values` with what it stores for it.
pub(super) fn round<'a>(
    dtype: DType,
    block: &Block<'_>,
    values: MatMut<'_, f32>,
    stored: impl Iterator<Item = &'a mut [u8]>,
) -> Result<()> {
    let len = block.indices.len();
    let pulls: Vec<Vec<f32>> = (0..len).map(|place| (0..place).map(|to| block.pull(place, to)).collect()).collect();
    let mut importance = vec![0.0; len];
    let mut in_order = vec![0.0; len];
    let mut codes = vec![0; len];
    for (&index, weight) in block.indices.iter().zip(block.factor.diagonal().column_vector().iter()) {
        importance[index] = weight * weight;
    }
    let mut moved = vec![0.0; len];
    for (mut row, stored) in values.row_iter_mut().zip(stored) {
        for (place, &index) in block.indices.iter().enumerate() {
            in_order[index] = row[place];
            moved[place] = row[place];
        }
        let grid = Grid::fit(dtype, &in_order, Some(&importance))?;
        for (place, &index) in block.indices.iter().enumerate().rev() {
            (codes[index], row[place]) = grid.round(index, moved[place]);
            let error = in_order[index] - row[place];
            for (value, pull) in moved.iter_mut().zip(&pulls[place]) {
                *value += error * pull;
            }
        }
        grid.write(&codes, stored);
    }
    Ok(())
}
