//! Which device runs each node, once the layers have been shared out.

use std::collections::{BTreeMap, HashMap};

use brisq_models::Weight;
use tensor_ir::{DType, Graph, Op, Type, Value};

use super::Devices;
use super::cut::Assignment;
use crate::{Error, Result};

/// A graph as a row of *units*: what comes before the first layer, each layer, and what comes after the last.
pub(super) struct Layers<'a> {
    graph: &'a Graph,
    /// The device of each weight that the user has placed.
    overridden: HashMap<Value, usize>,
    /// Each computed node, with its unit.
    nodes: Vec<(Value, usize)>,
    pub(super) units: usize,
    /// The nodes that use each state, which must share a device.
    users: HashMap<Value, Vec<Value>>,
}

/// Devices' verdicts on nodes. All layers that have the same node share one.
#[derive(Clone, Default)]
pub(super) struct Verdicts {
    known: HashMap<Question, Result<()>>,
    /// In the latest assignment, each device's reason for the first node of each [topic] that it declined.
    refusals: BTreeMap<(usize, &'static str), Error>,
}

/// The device, the op, and each operand's type and sort. An op's attributes include floats, which can't be hashed.
type Question = (usize, String, Vec<(Type, Option<&'static str>)>);

impl Verdicts {
    pub(super) fn ask(&mut self, devices: &Devices, device: usize, graph: &Graph, value: Value) -> Result<()> {
        let node = graph.node(value);
        let operands = node.operands.iter().map(|&operand| graph.node(operand));
        let operands = operands.map(|node| (node.ty, node.operands.is_empty().then(|| node.op.name()))).collect();
        let verdict = self.known.entry((device, format!("{:?}", node.op), operands));
        let verdict = verdict.or_insert_with(|| Ok(devices.open(device)?.supports(graph, value)?));
        verdict.clone().inspect_err(|error| {
            self.refusals.entry((device, topic(graph, value))).or_insert_with(|| error.clone());
        })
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
        let last_layer = layers.values().flatten().max().map_or(0, |layer| layer + 1);
        let computed = || graph.nodes().filter(|(_, node)| !node.operands.is_empty());
        let weights_of = |value| graph.node(value).operands.iter().filter_map(|operand| layers.get(operand).copied());
        let end =
            computed().map(|(value, _)| value).filter(|&value| weights_of(value).any(|layer| layer.is_some())).last();

        let (mut nodes, mut users, mut unit) = (Vec::new(), HashMap::<_, Vec<_>>::new(), 0);
        for (value, _) in computed() {
            for layer in weights_of(value) {
                let later = if Some(value) > end { last_layer + 1 } else { layer.map_or(0, |layer| layer + 1) };
                unit = unit.max(later);
            }
            nodes.push((value, unit));
            states_of(graph, value).for_each(|state| users.entry(state).or_default().push(value));
        }
        let overridden = weights.iter().filter_map(|weight| Some((weight.value, devices.override_for(&weight.name)?)));
        Self { graph, overridden: overridden.collect(), nodes, units: last_layer + 2, users }
    }

    /// `homes` has a device for each unit. The last device is taken on trust, so that it needn't be open yet.
    pub(super) fn assign(&self, homes: &[usize], devices: &Devices, verdicts: &mut Verdicts) -> Assignment {
        verdicts.refusals.clear();
        let mut places: HashMap<Value, usize> = HashMap::new();
        let mut assignment = Assignment::new();
        for &(value, unit) in &self.nodes {
            let operands = &self.graph.node(value).operands;
            let state = states_of(self.graph, value).next();
            let device = state.and_then(|state| places.get(&state).copied()).unwrap_or_else(|| {
                // Work between the matmuls of experts on another device stays there.
                let follows = |&previous: &usize| operands.iter().all(|operand| places.get(operand) == Some(&previous));
                let previous = assignment.last().map(|&(_, device)| device).filter(follows);
                let wanted = operands
                    .iter()
                    .find_map(|operand| self.overridden.get(operand).copied())
                    .or(previous)
                    .unwrap_or(homes[unit]);
                let together = state.map_or(std::slice::from_ref(&value), |state| &self.users[&state]);
                let mut can_run =
                    |device| together.iter().all(|&node| verdicts.ask(devices, device, self.graph, node).is_ok());
                (wanted..devices.last()).find(|&device| can_run(device)).unwrap_or(devices.last())
            });
            places.extend(states_of(self.graph, value).chain([value]).map(|value| (value, device)));
            assignment.push((value, device));
        }
        assignment
    }
}

fn states_of(graph: &Graph, value: Value) -> impl Iterator<Item = Value> {
    graph.node(value).operands.iter().copied().filter(|&operand| graph.node(operand).op == Op::State)
}
