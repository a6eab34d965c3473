//! A part of a model's graph that runs on its own, one whole sequence at a time.
//!
//! Calibration takes many sequences through a few nodes before it goes on to the next few. It compiles each stage with
//! the original weights, and again with the rounded ones.

use std::collections::HashMap;

use brisq_models::{Inputs, ModelGraph};
use tensor_ir::{Element, Op, Program, Subgraph, Symbol, Tensor, Value};

use super::texts::{Text, write_texts};

/// Some nodes of a model, compiled. It takes and gives the values of the whole graph.
pub struct Stage<'m> {
    model: &'m ModelGraph,
    part: Part,
    recurrent_states: Vec<Tensor>,
}

struct Part {
    subgraph: Subgraph,
    program: Program,
}

impl<'m> Stage<'m> {
    /// Compiles `nodes`, of which `outputs` can be read after a run. `weight` gives the tensor for each of the model's
    /// weights, which may have another type than the model's own.
    pub fn compile<E: From<tensor_ir::Error> + From<brisq_formats::Error>>(
        device: &tensor_ir::Device,
        model: &'m ModelGraph,
        nodes: &[Value],
        outputs: impl IntoIterator<Item = Value>,
        weight: impl Fn(Value) -> Result<brisq_formats::Tensor, E>,
    ) -> Result<Self, E> {
        let mut weights = HashMap::new();
        for &operand in nodes.iter().flat_map(|&node| &model.graph.node(node).operands) {
            if model.graph.node(operand).op == Op::Weight && !weights.contains_key(&operand) {
                weights.insert(operand, weight(operand)?);
            }
        }
        let mut subgraph = Subgraph::with_weight_types(&model.graph, nodes, |value| weights[&value].dtype())?;
        for output in outputs {
            subgraph.output(output)?;
        }

        let mut tensors = Vec::new();
        let mut recurrent_states = Vec::new();
        for (value, spec) in subgraph.tensors() {
            let tensor = match weights.remove(&value) {
                Some(weight) => device.upload(&spec, weight.data()?)?,
                None => device.allocate(&spec)?,
            };
            if model.recurrent.as_ref().is_some_and(|recurrent| recurrent.states.contains(&value)) {
                recurrent_states.push(tensor.clone());
            }
            tensors.push(tensor);
        }
        let program = device.compile(subgraph.graph(), &tensors)?;
        Ok(Self { model, part: Part { subgraph, program }, recurrent_states })
    }

    /// The values that it reads from earlier stages.
    pub fn earlier_values(&self) -> Vec<Value> {
        let inputs = self.part.subgraph.inputs().map(|(value, _)| value);
        inputs.filter(|&value| self.model.graph.node(value).op != Op::Input).collect()
    }

    /// Starts a new sequence in which every token gets logits, and fills the model's own inputs for it.
    pub fn start(&mut self, tokens: &[u32]) -> tensor_ir::Result<()> {
        for state in &self.recurrent_states {
            state.write_row(0, &vec![0; state.spec().ty().row_bytes()])?;
        }
        let text = Text { tokens, second: None, outputs: 0..tokens.len() };
        write_texts(self.model, &mut self.part, &[text], false)
    }

    /// The rows of one of the [earlier values](Self::earlier_values), to be filled after [`Stage::start`].
    pub fn input<T: Element>(&mut self, value: Value) -> tensor_ir::Result<&mut [T]> {
        let local = self.part.local(value)?;
        self.part.program.input(local)
    }

    /// Computes the nodes.
    pub fn run(&mut self) -> tensor_ir::Result<()> {
        self.part.program.run()
    }

    /// The rows of one of the outputs.
    pub fn output<T: Element>(&self, value: Value) -> tensor_ir::Result<&[T]> {
        self.part.program.output(self.part.local(value)?)
    }
}

impl Part {
    fn local(&self, value: Value) -> tensor_ir::Result<Value> {
        let missing = || tensor_ir::Error::invalid(format!("value {} isn't in this stage", value.index()));
        self.subgraph.local(value).ok_or_else(missing)
    }
}

impl Inputs for Part {
    fn set(&mut self, symbol: Symbol, rows: usize) -> tensor_ir::Result<()> {
        self.program.set(symbol, rows)
    }

    /// An input that none of the nodes reads has no rows to fill.
    fn input<T: Element>(&mut self, value: Value) -> tensor_ir::Result<&mut [T]> {
        match self.subgraph.local(value) {
            Some(local) => self.program.input(local),
            None => Ok(&mut []),
        }
    }
}
