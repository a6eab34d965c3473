//! Putting a model's graph on a device.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use tensor_ir::{Device, Graph, Tensor, TensorSpec, Usage, Value};

use super::Blueprint;
use crate::cache::{Cache, Group, Memory, Pool};
use crate::network::Network;
use crate::{Error, Result};

/// Uploads and compiles. `proceed` is asked before each weight, and ends the work by failing.
pub(super) fn place(
    blueprint: &Blueprint<'_>,
    context: usize,
    device: &Device,
    proceed: &dyn Fn() -> Result<()>,
) -> Result<Network> {
    let in_file = |error: tensor_ir::Error| Error::from(error).in_file(blueprint.source.path());
    let mut model = blueprint.build(context)?;
    check_support(&model.graph, device).map_err(in_file)?;

    let specs: HashMap<Value, TensorSpec> = model.graph.tensors().collect();
    let mut tensors: HashMap<Value, Tensor> = HashMap::new();
    for (&value, spec) in specs.iter().filter(|(_, spec)| spec.usage() == Usage::State) {
        tensors.insert(value, device.allocate(spec).map_err(in_file)?);
    }
    // A weight is held twice while it is repacked. That costs least while little else is loaded.
    let mut weights = std::mem::take(&mut model.weights);
    weights.sort_by_key(|weight| Reverse(weight.tensor.byte_len()));
    for weight in weights {
        proceed()?;
        let bytes = weight.tensor.data().map_err(|error| Error::model(error.in_file(blueprint.source.path())))?;
        tensors.insert(weight.value, device.upload(&specs[&weight.value], bytes).map_err(in_file)?);
    }
    let in_order: Vec<Tensor> = model.graph.tensors().map(|(value, _)| tensors[&value].clone()).collect();
    let program = device.compile(&model.graph, &in_order).map_err(in_file)?;

    let pool = |states: &[Value]| Pool::new(states.iter().map(|state| tensors[state].clone()).collect());
    let group = |group: &brisq_models::KvGroup| Group {
        pool: pool(&group.pools),
        window: group.window.filter(|&window| window < context),
    };
    let groups = model.kv_groups.iter().map(group).collect();
    let memory = Memory { groups, states: model.recurrent.as_ref().map(|recurrent| pool(&recurrent.states)) };
    let cache = Cache::new(memory, blueprint.options.prefix_cache_bytes);
    Ok(Network::new(model, program, cache, blueprint.limits(context)))
}

/// Asks about every node, though only once for all the layers that have the same.
fn check_support(graph: &Graph, device: &Device) -> tensor_ir::Result<()> {
    let mut asked = HashSet::new();
    for (value, node) in graph.nodes().filter(|(_, node)| !node.operands.is_empty()) {
        let operands = node.operands.iter().map(|&operand| graph.node(operand));
        let operands: Vec<_> =
            operands.map(|node| (node.ty, node.operands.is_empty().then(|| node.op.name()))).collect();
        // An op's attributes include floats, which can't be hashed.
        if asked.insert((format!("{:?}", node.op), operands)) {
            device.supports(graph, value)?;
        }
    }
    Ok(())
}
