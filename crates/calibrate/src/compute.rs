//! One op at a time on the CPU backend, whose integer matmuls are several times faster than any in F32.

use brisq_formats::Tensor;
use tensor_ir::{DType, Device, Graph, Op};

use crate::error::Result;

#[derive(Clone, Copy)]
pub(crate) enum Operand<'a> {
    Floats(&'a [f32]),
    Ids(&'a [u32]),
    Weight(&'a Tensor),
}

/// The result of `op`. All operands but weights have `rows` rows.
pub(crate) fn compute(device: &Device, op: impl Into<Op>, rows: usize, operands: &[Operand<'_>]) -> Result<Vec<f32>> {
    let mut graph = Graph::new();
    let symbol = graph.symbol(rows)?;
    let mut values = Vec::new();
    let mut weights = Vec::new();
    for operand in operands {
        values.push(match operand {
            Operand::Floats(floats) => graph.input(DType::F32, symbol, floats.len() / rows)?,
            Operand::Ids(ids) => graph.input(DType::I32, symbol, ids.len() / rows)?,
            Operand::Weight(weight) => {
                weights.push(weight.data()?);
                graph.weight(weight.dtype(), weight.value_count() / weight.row_len(), weight.row_len())?
            }
        });
    }
    let result = graph.add(op, &values)?;
    graph.output(result)?;

    let uploads = graph.tensors().zip(weights).map(|((_, spec), bytes)| device.upload(&spec, bytes));
    let mut program = device.compile(&graph, &uploads.collect::<tensor_ir::Result<Vec<_>>>()?)?;
    program.set(symbol, rows)?;
    for (operand, &value) in operands.iter().zip(&values) {
        match operand {
            Operand::Floats(floats) => program.input(value)?.copy_from_slice(floats),
            Operand::Ids(ids) => program.input(value)?.copy_from_slice(ids),
            Operand::Weight(_) => {}
        }
    }
    program.run()?;
    Ok(program.output(result)?.to_vec())
}
