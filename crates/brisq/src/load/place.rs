//! Putting a model's graph, or a projector's, on its devices.

use brisq_models::{EncoderGraph, Projector};
use tensor_ir::Value;

use super::Blueprint;
use super::blueprint::working_bytes;
use super::budget::size;
use crate::Result;
use crate::cache::{Cache, Group, Memory, Pool};
use crate::network::Network;
use crate::placement::{Devices, Installed, Needs, Origin, Pipeline, Plan, Wishes, install};

/// Uploads and compiles. `proceed` is asked before each weight, and ends the work by failing.
pub(super) fn place(
    blueprint: &Blueprint<'_>,
    context: usize,
    plan: &Plan,
    devices: &Devices,
    proceed: &dyn Fn() -> Result<()>,
) -> Result<Network> {
    let mut model = blueprint.build(context)?;
    let weights = std::mem::take(&mut model.weights);
    let path = blueprint.source.path();
    let origin = Origin { path, files: &blueprint.files() };
    let Installed { pipeline, states } = install(&model.graph, weights, origin, plan, devices, proceed)?;
    // A model that is split runs more slowly than its user may expect.
    let level = if plan.used().eq([0]) { log::Level::Info } else { log::Level::Warn };
    log::log!(level, "{} runs on {}", path.display(), describe(plan, devices));

    let pool = |values: &[Value]| Pool::new(values.iter().map(|state| states[state].clone()).collect());
    let group = |group: &brisq_models::KvGroup| Group {
        pool: pool(&group.pools),
        window: group.window.filter(|&window| window < context),
    };
    let groups = model.kv_groups.iter().map(group).collect();
    let memory = Memory { groups, states: model.recurrent.as_ref().map(|recurrent| pool(&recurrent.states)) };
    let cache = Cache::new(memory, blueprint.options.prefix_cache_bytes);
    Ok(Network::new(model, pipeline, cache, blueprint.limits(context)))
}

/// A projector's encoder gets the memory that the model has left.
pub(crate) fn place_encoder(
    projector: &Projector,
    is_rounded: bool,
    devices: &Devices,
) -> Result<(EncoderGraph, Pipeline)> {
    let mut encoder = projector.build(is_rounded)?;
    let (weights, graph) = (std::mem::take(&mut encoder.weights), &encoder.graph);
    let state_bytes = &|state| graph.ty(state).bytes() as u64;
    let needs = Needs { graph, weights: &weights, working: working_bytes(graph, encoder.rows), state_bytes };
    let plan = Plan::new(&needs, devices, Wishes::default(), &[]);
    let origin = Origin { path: projector.path(), files: projector.files() };
    let Installed { pipeline, .. } = install(graph, weights, origin, &plan, devices, &|| Ok(()))?;
    log::info!("the projector runs on {}", describe(&plan, devices));
    Ok((encoder, pipeline))
}

fn describe(plan: &Plan, devices: &Devices) -> String {
    let share = |device| {
        let (info, layers) = (devices.info(device), plan.layers_on(device));
        let noun = if layers == 1 { "layer" } else { "layers" };
        format!("{info} ({}: {layers} {noun}, {} of weights)", info.name, size(plan.shares[device].weights))
    };
    plan.used().map(share).collect::<Vec<_>>().join(" and ")
}
