//! Which device runs each node, once the layers have been shared out.

use std::collections::{BTreeMap, HashMap};

use brisq_models::Weight;
use tensor_ir::{DType, Graph, Op, Type, Value};

use super::Devices;
use crate::{Error, Result};

/// The device of each computed node, in the graph's order.
pub(super) type Assignment = Vec<(Value, usize)>;

/// A graph as a row of *units*: what comes before the first layer, each layer, and what comes after the last.
pub(super) struct Layers<'a> {
    graph: &'a Graph,
    /// The device of each weight that the user has placed.
    overridden: HashMap<Value, usize>,
    /// Each computed node, with its unit.
    nodes: Vec<(Value, usize)>,
    pub(super) units: usize,
    /// The nodes that use each state, which must share a device.
    state_users: HashMap<Value, Vec<Value>>,
}

/// Which nodes each device can run. A device is asked once about a node that all layers have.
#[derive(Clone, Default)]
pub(super) struct OpSupport {
    answers: HashMap<Question, Result<()>>,
    /// In the latest assignment, each device's reason for the first node of each [topic] that it declined.
    refusals: BTreeMap<(usize, &'static str), Error>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Question {
    device: usize,
    /// The op as text, because its attributes include floats, which can't be hashed.
    op: String,
    /// Each operand's type, and whether it is a weight, a state or an input.
    operands: Vec<(Type, Option<&'static str>)>,
}

impl OpSupport {
    pub(super) fn check(&mut self, devices: &Devices, device: usize, graph: &Graph, value: Value) -> Result<()> {
        let node = graph.node(value);
        let describe = |&operand: &Value| {
            let operand = graph.node(operand);
            (operand.ty, operand.operands.is_empty().then(|| operand.op.name()))
        };
        let operands = node.operands.iter().map(describe).collect();
        let question = Question { device, op: format!("{:?}", node.op), operands };
        let ask = || Ok(devices.open(device)?.handle.supports(graph, value)?);
        let answer = self.answers.entry(question).or_insert_with(ask);
        if let Err(error) = answer {
            self.refusals.entry((device, topic(graph, value))).or_insert_with(|| error.clone());
        }
        answer.clone()
    }

    pub(super) fn refusals(&self) -> impl Iterator<Item = &Error> {
        self.refusals.values()
    }
}

/// What the user gets one notice about: the type of a node's packed weight or state, or else its op.
fn topic(graph: &Graph, value: Value) -> &'static str {
    let node = graph.node(value);
    let mut types = node.operands.iter().map(|&operand| graph.ty(operand).dtype);
    types.find(|dtype| !matches!(dtype, DType::F32 | DType::I32)).map_or(node.op.name(), DType::name)
}

impl<'a> Layers<'a> {
    /// A node is in the layer of the latest weight whose name has `blk.N.`, until no such weight is left.
    pub(super) fn new(graph: &'a Graph, weights: &[Weight], devices: &Devices) -> Self {
        let layers: HashMap<Value, Option<usize>> =
            weights.iter().map(|weight| (weight.value, weight.layer())).collect();
        let layer_count = layers.values().flatten().max().map_or(0, |layer| layer + 1);
        let output_unit = layer_count + 1;
        let computed: Vec<Value> =
            graph.nodes().filter(|(_, node)| !node.operands.is_empty()).map(|(value, _)| value).collect();
        let layers_of_weights =
            |value| graph.node(value).operands.iter().filter_map(|operand| layers.get(operand).copied());
        let last_in_a_layer =
            computed.iter().copied().rfind(|&value| layers_of_weights(value).any(|layer| layer.is_some()));

        let mut nodes = Vec::new();
        let mut state_users: HashMap<Value, Vec<Value>> = HashMap::new();
        let mut unit = 0;
        for value in computed {
            for layer in layers_of_weights(value) {
                if last_in_a_layer.is_none_or(|last| value > last) {
                    unit = output_unit;
                } else if let Some(layer) = layer {
                    unit = unit.max(layer + 1);
                }
            }
            nodes.push((value, unit));
            for state in states_of(graph, value) {
                state_users.entry(state).or_default().push(value);
            }
        }
        let overridden = weights.iter().filter_map(|weight| Some((weight.value, devices.override_for(&weight.name)?)));
        Self { graph, overridden: overridden.collect(), nodes, units: output_unit + 1, state_users }
    }

    /// `unit_devices` has a device for each unit. The last device is taken on trust, so that it needn't be open yet.
    pub(super) fn assign(&self, unit_devices: &[usize], devices: &Devices, support: &mut OpSupport) -> Assignment {
        support.refusals.clear();
        let mut placed: HashMap<Value, usize> = HashMap::new();
        let mut assignment = Assignment::new();
        for &(value, unit) in &self.nodes {
            let state = states_of(self.graph, value).next();
            let device = match state.and_then(|state| placed.get(&state)) {
                Some(&device) => device,
                None => {
                    let previous = assignment.last().map(|&(_, device)| device);
                    let wanted = self.device_of_operands(value, previous, &placed).unwrap_or(unit_devices[unit]);
                    let together = state.map_or(std::slice::from_ref(&value), |state| &self.state_users[&state]);
                    self.first_able_device(wanted, together, devices, support)
                }
            };
            for state in states_of(self.graph, value) {
                placed.insert(state, device);
            }
            placed.insert(value, device);
            assignment.push((value, device));
        }
        assignment
    }

    /// A node follows a weight that the user has placed. Otherwise it stays on the previous node's device if all its
    /// operands are there, as the work between the matmuls of experts does.
    fn device_of_operands(
        &self,
        value: Value,
        previous: Option<usize>,
        placed: &HashMap<Value, usize>,
    ) -> Option<usize> {
        let operands = &self.graph.node(value).operands;
        let overridden = operands.iter().find_map(|operand| self.overridden.get(operand).copied());
        overridden.or(previous.filter(|device| operands.iter().all(|operand| placed.get(operand) == Some(device))))
    }

    /// The first device from `wanted` on that can run all of `nodes`.
    fn first_able_device(&self, wanted: usize, nodes: &[Value], devices: &Devices, support: &mut OpSupport) -> usize {
        let is_able =
            |&device: &usize| nodes.iter().all(|&node| support.check(devices, device, self.graph, node).is_ok());
        (wanted..devices.last()).find(is_able).unwrap_or(devices.last())
    }
}

fn states_of(graph: &Graph, value: Value) -> impl Iterator<Item = Value> {
    graph.node(value).operands.iter().copied().filter(|&operand| graph.node(operand).op == Op::State)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refusals_are_told_once_for_each_type_of_weight() -> tensor_ir::Result<()> {
        let mut graph = Graph::new();
        let x = graph.input(DType::F32, 1, 256)?;
        let ids = graph.input(DType::I32, 1, 1)?;
        let table = graph.weight(DType::Q6_K, 8, 256)?;
        let matrix = graph.weight(DType::Q4_K, 8, 256)?;
        let nodes = [
            graph.add(Op::Gather, &[table, ids])?,
            graph.add(Op::MatMul, &[x, table])?,
            graph.add(Op::MatMul, &[x, matrix])?,
            graph.add(Op::Add, &[x, x])?,
        ];
        assert_eq!(nodes.map(|value| topic(&graph, value)), ["Q6_K", "Q6_K", "Q4_K", "Add"]);
        Ok(())
    }
}
