//! Takes most of each block's mean out of a stage's rotated input, which frees Q2_0's levels to lie around zero.
//!
//! After a Hadamard rotation, the mean of 64 neighbours comes only from channels whose number is a multiple of 64. So
//! it is enough to shrink those channels in the weight that makes them.

use brisq_formats::{Source, Tensor};
use brisq_models::{CalibrationRecord, ModelGraph, Weight};
use faer::{ColRef, Mat, Scale};
use rayon::prelude::*;
use tensor_ir::{DType, Graph, Op, Value};

use crate::Types;
use crate::error::Result;
use crate::scaling::{is_vector, scaled};
use crate::stages::Stage;
use crate::vectors::add_scaled;
use crate::weights::weight_of;

const BLOCK: usize = CalibrationRecord::CENTRING_PERIOD;

/// What is left of the mean.
const KEPT: f32 = CalibrationRecord::CENTRING_FACTOR;
pub(crate) const REMOVED: f32 = 1.0 - KEPT;

/// The name and the new values of the weight whose shrinking centres the stage's input, if that is to be centred.
/// `finished` has the weights that have changed already.
pub(crate) fn shrunk_weight<'a>(
    model: &'a ModelGraph,
    stage: &Stage,
    types: &Types,
    finished: &Source,
) -> Result<Option<(&'a str, Tensor)>> {
    let Some(weight) = weight_to_shrink(model, stage, types) else { return Ok(None) };
    let tensor = finished.get(&weight.name).unwrap_or(&weight.tensor);
    Ok(Some((&weight.name, shrink(tensor)?)))
}

/// Adds the matrices that centring changes, in any of the stages.
pub(crate) fn add_to_record(record: &mut CalibrationRecord, model: &ModelGraph, stages: &[Stage], types: &Types) {
    for stage in stages {
        let Some(shrunk) = weight_to_shrink(model, stage, types) else { continue };
        record.centred_columns.extend(stage.matrices.iter().map(|&matrix| weight_of(model, matrix).name.clone()));
        if !is_vector(&shrunk.tensor) {
            record.centred_rows.push(shrunk.name.clone());
        }
    }
}

fn weight_to_shrink<'a>(model: &'a ModelGraph, stage: &Stage, types: &Types) -> Option<&'a Weight> {
    let is_q2_0 = |&matrix: &Value| types[&weight_of(model, matrix).name] == DType::Q2_0;
    // A table's rows are also read as they are, with nothing to cancel their shifts.
    let input = stage.input.filter(|_| !stage.is_table && stage.matrices.iter().all(is_q2_0))?;
    let weight = weight_of(model, scaling_weight(&model.graph, input, &stage.products)?);
    // A matrix is rounded by then, and only Q2_0 can be shrunk exactly.
    let dtype = types.get(&weight.name).copied().unwrap_or(weight.tensor.dtype());
    (is_vector(&weight.tensor) || dtype == DType::Q2_0).then_some(weight)
}

/// The weight that scales each channel of `input` before its rotation, if nothing else depends on that weight.
fn scaling_weight(graph: &Graph, input: Value, products: &[Value]) -> Option<Value> {
    let readers = |value| graph.nodes().filter(move |(_, node)| node.operands.contains(&value)).count();
    let only_operand = |value: Value, index: usize| {
        graph.node(value).operands.get(index).copied().filter(|&operand| readers(operand) == 1)
    };
    let is_rotated = matches!(graph.node(input).op, Op::Hadamard(op) if op.block >= BLOCK);
    let signed = only_operand(input, 0).filter(|&signed| graph.node(signed).op == Op::Mul);
    let plain = only_operand(signed.filter(|_| is_rotated && readers(input) == products.len())?, 0)?;
    match graph.node(plain).op {
        Op::Norm(norm) if norm.width == graph.ty(input).cols => only_operand(plain, 1),
        Op::Gated(_) => only_operand(only_operand(plain, 1).filter(|&up| graph.node(up).op == Op::MatMul)?, 1),
        _ => None,
    }
}

/// Shrinks every 64th value of a norm's weight, or every 64th row of a matrix.
fn shrink(tensor: &Tensor) -> Result<Tensor> {
    let count = if is_vector(tensor) { tensor.row_len() } else { tensor.value_count() / tensor.row_len() };
    scaled(tensor, (0..count).map(|at| if at % BLOCK == 0 { KEPT } else { 1.0 }).collect())
}

/// What the shrunken weight would have made of inputs that were computed before it was shrunk.
pub(crate) fn centre(inputs: &mut [f32]) {
    for block in inputs.as_chunks_mut::<BLOCK>().0 {
        let mean = block.iter().sum::<f32>() / BLOCK as f32;
        for value in block.iter_mut() {
            *value -= REMOVED * mean;
        }
    }
}

/// Turns the second moments of inputs into those of the same inputs after [`centre`].
pub(crate) fn centre_moments(moments: &mut Mat<f32>) {
    moments.par_col_chunks_mut(BLOCK).for_each(|mut block| {
        let mut sums = vec![0.0; block.nrows()];
        for column in block.as_mut().col_iter_mut() {
            let Some(column) = column.try_as_col_major_mut() else { continue };
            let column = column.as_slice_mut();
            centre(column);
            add_scaled(&mut sums, 1.0, column);
        }
        for mut column in block.col_iter_mut() {
            column -= Scale(REMOVED / BLOCK as f32) * ColRef::from_slice(&sums);
        }
    });
}
