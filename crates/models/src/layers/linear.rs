//! Every use of a matrix. Rotation, scales, biases and adapters are handled here, and so apply to all architectures.

use tensor_ir::{Op, Value, op};

use super::Builder;
use crate::Result;
use crate::refusal::damaged;

/// The experts that a router chose for each token.
#[derive(Clone, Copy)]
pub(super) struct Choice {
    pub(super) ids: Value,
    pub(super) experts: usize,
}

/// The shape of a matrix, or of one for each expert.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) inputs: usize,
    pub(super) outputs: usize,
    pub(super) choice: Option<Choice>,
}

impl Shape {
    pub(super) fn dims(&self) -> Vec<usize> {
        [self.inputs, self.outputs].into_iter().chain(self.choice.map(|choice| choice.experts)).collect()
    }
}

impl Builder<'_> {
    /// Each token's row of `token_embd`.
    pub(crate) fn embed(&mut self) -> Result<Value> {
        self.look_up("token_embd", self.description.width)
    }

    /// Each token's row of `NAME.weight`.
    pub(crate) fn look_up(&mut self, name: &str, width: usize) -> Result<Value> {
        let weight = format!("{name}.weight");
        let table = self.matrix(&weight, &[width, self.description.vocabulary])?;
        let rows = self.op(Op::Gather, &[table, self.token_ids])?;
        let rows = self.unrotate(rows, &weight)?;
        let rows = self.rescale(rows, name, None)?;
        self.adapt_rows(rows, name)
    }

    /// The output matrix, which is the embedding if there is no other.
    pub(super) fn unembed(&mut self, x: Value) -> Result<Value> {
        if self.has("output.weight") {
            return self.linear(x, "output", self.description.vocabulary);
        }
        let shape = self.shape(x, self.description.vocabulary);
        let logits = self.product(x, "token_embd", shape)?;
        self.complete(x, logits, "output", shape)
    }

    /// `x` times `NAME.weight`, plus `NAME.bias` if there is one.
    pub(crate) fn linear(&mut self, x: Value, name: &str, outputs: usize) -> Result<Value> {
        self.project(x, name, self.shape(x, outputs))
    }

    /// A linear layer back to the model's width.
    pub(crate) fn linear_out(&mut self, x: Value, name: &str) -> Result<Value> {
        self.linear(x, name, self.description.width)
    }

    /// Several linear layers on one input, which a file may hold as one matrix under the name `fused`.
    pub(crate) fn linears<const N: usize>(
        &mut self,
        x: Value,
        fused: &str,
        parts: [(&str, usize); N],
    ) -> Result<[Value; N]> {
        self.project_parts(x, fused, parts, None)
    }

    pub(super) fn project_parts<const N: usize>(
        &mut self,
        x: Value,
        fused: &str,
        parts: [(&str, usize); N],
        choice: Option<Choice>,
    ) -> Result<[Value; N]> {
        let inputs = self.cols(x);
        let shape = |outputs| Shape { inputs, outputs, choice };
        let mut results = [x; N];
        let is_fused = self.has(&format!("{fused}.weight"));
        if is_fused {
            let widths = parts.map(|(_, outputs)| outputs);
            let whole = self.project(x, fused, shape(widths.iter().sum()))?;
            results = self.split(whole, widths)?;
        } else if !parts.iter().any(|(name, _)| self.has(&format!("{name}.weight"))) {
            let [part, fused] = [parts[0].0, fused].map(|name| self.full_name(&format!("{name}.weight")));
            return Err(damaged(format_args!("the tensor {part} is missing, and so is {fused}, which may hold it")));
        } else {
            // All the products come first, so that a backend finds them side by side.
            for (result, (name, outputs)) in results.iter_mut().zip(parts) {
                *result = self.product(x, name, shape(outputs))?;
            }
        }
        let mut first_row = 0;
        for (result, (name, outputs)) in results.iter_mut().zip(parts) {
            let earlier = self.adapters.applied.len();
            *result = self.complete(x, *result, name, shape(outputs))?;
            if is_fused {
                self.move_updates(earlier, fused, first_row);
            }
            first_row += outputs;
        }
        Ok(results)
    }

    pub(super) fn project(&mut self, x: Value, name: &str, shape: Shape) -> Result<Value> {
        let y = self.product(x, name, shape)?;
        self.complete(x, y, name, shape)
    }

    fn shape(&self, x: Value, outputs: usize) -> Shape {
        Shape { inputs: self.cols(x), outputs, choice: None }
    }

    fn product(&mut self, x: Value, name: &str, shape: Shape) -> Result<Value> {
        let weight = format!("{name}.weight");
        let matrix = self.matrix(&weight, &shape.dims())?;
        let x = self.rotate_input(x, &weight, shape.inputs)?;
        self.tap_matrix_input(x, &weight, shape)?;
        let y = self.multiply(x, matrix, shape.choice)?;
        self.rescale(y, name, shape.choice)
    }

    pub(super) fn multiply(&mut self, x: Value, matrix: Value, choice: Option<Choice>) -> Result<Value> {
        match choice {
            Some(choice) => self.op(op::ExpertMatMul::new(choice.experts), &[x, matrix, choice.ids]),
            None => self.op(Op::MatMul, &[x, matrix]),
        }
    }

    /// `NAME.scale` is a factor on the whole matrix, or one for each expert.
    fn rescale(&mut self, y: Value, name: &str, choice: Option<Choice>) -> Result<Value> {
        // This one only matters to kernels that round their input to four bits.
        self.ignore(&format!("{name}.input_scale"));
        let name = format!("{name}.scale");
        // A router's tensor of this name scales the norm before it.
        if !self.has(&name) || name == "ffn_gate_inp.scale" {
            return Ok(y);
        }
        let factors = self.row_for(&name, 1, choice)?;
        self.mul(y, factors)
    }

    /// Adds the adapters' changes and the bias to `y`, the product of `x` and a matrix.
    fn complete(&mut self, x: Value, y: Value, name: &str, shape: Shape) -> Result<Value> {
        let y = self.adapt(x, y, name, shape)?;
        let name = format!("{name}.bias");
        if !self.has(&name) {
            return Ok(y);
        }
        let bias = self.row_for(&name, shape.outputs, shape.choice)?;
        self.add(y, bias)
    }

    /// A vector, or the chosen experts' vectors side by side.
    fn row_for(&mut self, name: &str, len: usize, choice: Option<Choice>) -> Result<Value> {
        let Some(choice) = choice else { return self.vector(name, len) };
        let table = self.table(name, len, choice.experts)?;
        self.op(Op::Gather, &[table, choice.ids])
    }
}
