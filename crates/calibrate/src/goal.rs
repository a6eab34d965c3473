//! What a stage's matrices should make of their inputs, given that the layers before them are rounded already.

use faer::linalg::matmul::matmul;
use faer::{Accum, ColRef, Mat, MatRef, Par, Scale};
use tensor_ir::{Graph, Op, Value};

use crate::error::Result;
use crate::stages::Stage;
use crate::step::Step;
use crate::stream::{self, Stream, Streams};

/// How far weights move towards those that best give the float model's results. All the way would fit the noise.
const CORRECTION: f32 = 0.5;

/// How much of what the residual stream has lost a matrix is asked to bring back.
const RECOVERY: f32 = 0.5;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Goal {
    /// What they make of them now.
    Same,
    /// What they make of the float model's inputs.
    FloatInputs,
    /// The float model's result of a product. It is cheaper than the last for a matrix with few rows.
    FloatOutputs { product: Value, residual: Option<Value> },
}

impl Goal {
    pub(crate) fn of(graph: &Graph, stage: &Stage, input: Value) -> Self {
        let product = stage.products[0];
        let ty = graph.ty(stage.matrices[0]);
        let is_narrowing =
            stage.products.len() == 1 && graph.node(product).op == Op::MatMul && ty.rows.bound() <= ty.cols;
        // Experts' own inputs don't correspond where the models choose differently, and a table must keep its rows.
        if graph.ty(input).cols != ty.cols || stage.is_table {
            Self::Same
        } else if is_narrowing && stage.nodes.contains(&product) {
            Self::FloatOutputs { product, residual: stage.residual(graph) }
        } else {
            Self::FloatInputs
        }
    }

    /// The product whose float result it needs.
    pub(crate) fn product(self) -> Option<Value> {
        if let Self::FloatOutputs { product, .. } = self { Some(product) } else { None }
    }

    /// The values that are wanted of a token, whose input has `width`.
    pub(crate) fn width(self, graph: &Graph, width: usize) -> usize {
        if self == Self::Same { 0 } else { self.product().map_or(width, |product| graph.ty(product).cols) }
    }

    /// A sequence's inputs in rows of `width`, and what is wanted of them. `float` has just run on `before`.
    pub(crate) fn sample(
        self,
        graph: &Graph,
        input: Value,
        width: usize,
        before: &Streams,
        float: &Step<'_>,
    ) -> Result<[Vec<f32>; 2]> {
        let read = |stream: &Stream, value| stream::unpack(&stream[&value], graph.ty(value).cols);
        let norms = |values: &[f32], width| {
            Vec::from_iter(values.chunks_exact(width).map(|row| ColRef::from_slice(row).norm_l2()))
        };
        let inputs = read(&before.rounded, input);
        let mut wanted = match self {
            Self::Same => Vec::new(),
            Self::FloatInputs => read(&before.float, input),
            Self::FloatOutputs { product, .. } => float.watched(product)?.to_vec(),
        };
        let sizes = if let Self::FloatOutputs { residual: Some(residual), .. } = self {
            let mut sums = read(&before.float, residual);
            let rounded = read(&before.rounded, residual);
            for ((wanted, sum), rounded) in wanted.iter_mut().zip(&mut sums).zip(rounded) {
                (*wanted, *sum) = (*wanted + RECOVERY * (*sum - rounded), *sum + *wanted);
            }
            norms(&sums, graph.ty(residual).cols)
        } else {
            norms(&inputs, width)
        };
        // Norms follow, so an error counts relative to its token's size. A few tokens are a thousand times larger.
        Ok([inputs, wanted].map(|mut values| {
            let row_len = (values.len() / sizes.len()).max(1);
            for (row, &size) in values.chunks_exact_mut(row_len).zip(&sizes) {
                let factor = if size > 0.0 { size.recip() } else { 0.0 };
                for value in row.iter_mut() {
                    *value *= factor;
                }
            }
            values
        }))
    }

    /// The weights to round in place of `weights`, which has a column for each of a matrix's rows from `first_row`.
    /// `change` is from [`Spread::regress`](crate::moments::Spread::regress).
    pub(crate) fn aim(self, weights: MatRef<'_, f32>, first_row: usize, change: &Mat<f32>) -> Mat<f32> {
        let mut aim = weights.to_owned();
        match self {
            Self::Same => {}
            Self::FloatInputs => matmul(&mut aim, Accum::Add, change, weights, CORRECTION, Par::Seq),
            Self::FloatOutputs { .. } => aim += Scale(CORRECTION) * change.subcols(first_row, weights.ncols()),
        }
        aim
    }
}
