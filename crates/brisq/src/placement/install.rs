//! Carrying a plan out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use brisq_formats::MappedFiles;
use brisq_models::Weight;
use tensor_ir::{Graph, Tensor, TensorSpec, Usage, Value};

use super::assign::Layers;
use super::cut::{Stretch, cut};
use super::{Devices, Pipeline, Plan};
use crate::{Error, Result};

pub(crate) struct Installed {
    pub(crate) pipeline: Pipeline,
    pub(crate) states: HashMap<Value, Tensor>,
}

/// Where a graph's weights come from.
#[derive(Clone, Copy)]
pub(crate) struct Origin<'a> {
    /// What messages name.
    pub(crate) path: &'a Path,
    pub(crate) files: &'a MappedFiles,
}

/// Uploads and compiles a graph with the plan's layers. `proceed` is asked before each weight, and ends the work by
/// failing.
pub(crate) fn install(
    graph: &Graph,
    mut weights: Vec<Weight>,
    Origin { path, files }: Origin<'_>,
    plan: &Plan,
    devices: &Devices,
    proceed: &dyn Fn() -> Result<()>,
) -> Result<Installed> {
    let in_file = |error: tensor_ir::Error| Error::from(error).in_file(path);
    let mut verdicts = plan.verdicts.clone();
    let assignment = Layers::new(graph, &weights, devices).assign(&plan.homes, devices, &mut verdicts);
    assignment
        .iter()
        .try_for_each(|&(value, device)| verdicts.ask(devices, device, graph, value))
        .map_err(|error| error.in_file(path))?;
    verdicts.refusals().for_each(|refusal| log::warn!("{refusal}; another device takes over"));
    let stretches = cut(graph, &assignment)?;

    let specs = specs(&stretches);
    let mut tensors: HashMap<(Value, usize), Tensor> = HashMap::new();
    let mut states = HashMap::new();
    for (&(value, device), spec) in specs.iter().filter(|(_, spec)| spec.usage() == Usage::State) {
        let state = devices.open(device)?.allocate(spec).map_err(in_file)?;
        tensors.insert((value, device), state.clone());
        states.insert(value, state);
    }
    // A weight is held twice while it is repacked. That costs least while little else is loaded.
    weights.sort_by_key(|weight| Reverse(weight.tensor.byte_len()));
    for Weight { value, tensor, .. } in weights {
        proceed()?;
        for (&(_, device), spec) in specs.range((value, 0)..=(value, usize::MAX)) {
            let bytes = devices.residency.bytes(&tensor).map_err(|error| error.in_file(path))?;
            tensors.insert((value, device), devices.open(device)?.upload(spec, bytes).map_err(in_file)?);
        }
    }

    let compile = |Stretch { device, graph, originals, .. }: &Stretch| {
        let tensor = |(local, _): (Value, _)| tensors[&(originals[local.index()], *device)].clone();
        devices.open(*device)?.compile(graph, &graph.tensors().map(tensor).collect::<Vec<_>>()).map_err(in_file)
    };
    let programs = stretches.iter().map(compile).collect::<Result<_>>()?;
    // Once the copies are known to be sound, only the files that a backend goes on reading can change a result.
    let borrowed = files.borrowed();
    files.check()?;
    Ok(Installed { pipeline: Pipeline::new(&stretches, programs, borrowed), states })
}

/// The tensors that each device needs. Matrices serve the stretches that only gather from them too.
fn specs(stretches: &[Stretch]) -> BTreeMap<(Value, usize), TensorSpec> {
    let mut specs = BTreeMap::new();
    for Stretch { device, graph, originals, .. } in stretches {
        for (local, spec) in graph.tensors() {
            let known = specs.entry((originals[local.index()], *device)).or_insert(spec);
            if known.usage() == Usage::Plain {
                *known = spec;
            }
        }
    }
    specs
}
