//! Putting a model's graph on a device.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::path::Path;

use brisq_models::{EncoderGraph, Projector, Weight};
use tensor_ir::{Device, Graph, Program, Tensor, TensorSpec, Usage, Value};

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
    let mut model = blueprint.build(context)?;
    let weights = std::mem::take(&mut model.weights);
    let (program, tensors) = compile(&model.graph, weights, blueprint.source.path(), device, proceed)?;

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

/// The same for a projector's encoder.
pub(crate) fn place_encoder(
    projector: &Projector,
    is_rounded: bool,
    device: &Device,
) -> Result<(EncoderGraph, Program)> {
    let mut encoder = projector.build(is_rounded).map_err(Error::model)?;
    let weights = std::mem::take(&mut encoder.weights);
    let (program, _) = compile(&encoder.graph, weights, projector.path(), device, &|| Ok(()))?;
    Ok((encoder, program))
}

fn compile(
    graph: &Graph,
    mut weights: Vec<Weight>,
    path: &Path,
    device: &Device,
    proceed: &dyn Fn() -> Result<()>,
) -> Result<(Program, HashMap<Value, Tensor>)> {
    let in_file = |error: tensor_ir::Error| Error::from(error).in_file(path);
    check_support(graph, device).map_err(in_file)?;

    let specs: HashMap<Value, TensorSpec> = graph.tensors().collect();
    let mut tensors: HashMap<Value, Tensor> = HashMap::new();
    for (&value, spec) in specs.iter().filter(|(_, spec)| spec.usage() == Usage::State) {
        tensors.insert(value, device.allocate(spec).map_err(in_file)?);
    }
    // A weight is held twice while it is repacked. That costs least while little else is loaded.
    weights.sort_by_key(|weight| Reverse(weight.tensor.byte_len()));
    for weight in weights {
        proceed()?;
        let bytes = weight.tensor.data().map_err(|error| Error::model(error.in_file(path)))?;
        tensors.insert(weight.value, device.upload(&specs[&weight.value], bytes).map_err(in_file)?);
    }
    let in_order: Vec<Tensor> = graph.tensors().map(|(value, _)| tensors[&value].clone()).collect();
    Ok((device.compile(graph, &in_order).map_err(in_file)?, tensors))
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
