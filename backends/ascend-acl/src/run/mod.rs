//! Running a graph: the host checks the ids and makes the tables, and the device does the rest with no help.

mod checks;
mod runner;
pub(crate) mod shape;
pub(crate) mod tables;

use std::sync::Arc;

use tensor_ir::backend::Frame;
use tensor_ir::{Graph, Result, Value};

use self::checks::Check;
pub(crate) use self::runner::Runner;
use self::shape::{Outline, Shape};
use crate::chip::Target;
use crate::lower::{self, Plan};
use crate::weights::Tensor;

/// A graph with its tensors.
pub(crate) struct Model {
    pub(crate) target: Target,
    pub(crate) graph: Graph,
    pub(crate) tensors: Vec<Arc<Tensor>>,
    /// For each input, its place among the inputs, and for each weight or state its place among those.
    places: Vec<usize>,
}

impl Model {
    pub(crate) fn place(&self, leaf: Value) -> usize {
        self.places[leaf.index()]
    }

    fn lower(&self, shape: &Shape) -> Plan {
        lower::lower(self, shape)
    }
}

/// What the host knows in one run.
pub(crate) struct Host<'a> {
    model: &'a Model,
    frame: &'a Frame<'a>,
}

impl Host<'_> {
    /// An input, or a weight that is on the host too.
    fn words(&self, leaf: Value) -> &[u32] {
        match self.model.graph.node(leaf).op {
            tensor_ir::Op::Input => self.frame.input(self.model.place(leaf)),
            _ => &self.model.tensors[self.model.place(leaf)].words,
        }
    }

    fn rows(&self, value: Value) -> usize {
        self.frame.rows(self.model.graph.ty(value).rows)
    }
}

pub(crate) struct Program {
    id: u64,
    model: Model,
    checks: Vec<Check>,
    outline: Outline,
    runner: Runner,
}

impl Program {
    pub(crate) fn new(target: Target, graph: &Graph, tensors: &[Arc<Tensor>], runner: &Runner) -> Result<Self> {
        let mut places = vec![0; graph.nodes().len()];
        for (place, leaf) in graph.inputs().enumerate().chain(graph.tensors().map(|(value, _)| value).enumerate()) {
            places[leaf.index()] = place;
        }
        let model = Model { target, graph: graph.clone(), tensors: tensors.into(), places };
        let outline = Outline::new(graph, target.chip);
        let id = runner.lock().admit(&model.lower(&outline.largest(graph)))?;
        Ok(Self { id, model, checks: Check::all(graph), outline, runner: runner.clone() })
    }

    pub(crate) fn run(&self, frame: &mut Frame<'_>) -> Result<()> {
        let host = Host { model: &self.model, frame };
        self.checks.iter().try_for_each(|check| check.verify(&host))?;
        let mut runner = self.runner.lock();
        let outputs = runner.run(self.id, &host, self.outline.shape(&host))?;
        for (index, bytes) in outputs.enumerate() {
            frame.output(index).copy_from_slice(bytes);
        }
        Ok(())
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.runner.lock().forget(self.id);
    }
}

/// Adds an item to a short list that stays free of repeats.
fn push_new<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}
