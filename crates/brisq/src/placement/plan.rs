//! Sharing a graph's layers out among devices, by their memory or by the user's wishes.

use std::collections::{HashMap, HashSet};

use brisq_models::Weight;
use tensor_ir::{DeviceKind, Graph, TensorSpec, Usage, Value};

use super::Devices;
use super::assign::{Layers, Verdicts};
use crate::Device;

/// The options of the same names in [`LoadOptions`](crate::LoadOptions). By default, memory decides.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wishes<'a> {
    pub(crate) gpu_layers: Option<usize>,
    pub(crate) tensor_split: &'a [f32],
}

/// A graph, and what it takes besides its weights.
pub(crate) struct Needs<'a> {
    pub(crate) graph: &'a Graph,
    pub(crate) weights: &'a [Weight],
    /// On each device that runs a part of it.
    pub(crate) working: u64,
    /// The bytes of a state, at the context that is planned for.
    pub(crate) state_bytes: &'a dyn Fn(Value) -> u64,
}

pub(crate) struct Plan {
    /// A device for each of [`Layers`]' units.
    pub(super) homes: Vec<usize>,
    /// One for each device.
    pub(crate) shares: Vec<Share>,
    /// What the devices have said so far.
    pub(super) verdicts: Verdicts,
}

#[derive(Clone, Default)]
pub(crate) struct Share {
    pub(crate) weights: u64,
    pub(crate) working: u64,
    pub(crate) states: Vec<Value>,
}

impl Share {
    pub(crate) fn total(&self, state_bytes: &dyn Fn(Value) -> u64) -> u64 {
        self.states.iter().map(|&state| state_bytes(state)).fold(self.weights + self.working, u64::saturating_add)
    }
}

impl Plan {
    /// Each device in turn takes the last layers that are left, and the last device all the rest. `reserved` has the
    /// bytes of each device that other plans count on.
    pub(crate) fn new(needs: &Needs<'_>, devices: &Devices, wishes: Wishes<'_>, reserved: &[u64]) -> Self {
        let layers = Layers::new(needs.graph, needs.weights, devices);
        let (units, last) = (layers.units, devices.last());
        let mut scales = Scales::new(needs, &layers, devices);
        let has_cpu = devices.info(last).kind == DeviceKind::Cpu;
        // As in llama.cpp, the output counts as a layer and the embeddings don't.
        let asked = wishes.gpu_layers.filter(|_| has_cpu).map(|count| count.min(units - 1));
        if let Some(count) = wishes.gpu_layers.filter(|&count| !has_cpu && count < units - 1) {
            log::warn!("every layer leaves the CPU, and not only {count}; for a split, name cpu as the last device");
        }
        let floor = asked.filter(|&count| count < units - 1).map_or(0, |count| units - count);
        let split = &wishes.tensor_split[..wishes.tensor_split.len().min(last + usize::from(!has_cpu))];

        let (mut homes, mut end) = (vec![last; units], units);
        for device in 0..last {
            let room = devices.room(device).saturating_sub(reserved.get(device).copied().unwrap_or(0));
            let mut is_too_much = |start: usize| {
                let mut homes = homes.clone();
                homes[start..end].fill(device);
                scales.weigh(&homes)[device].total(needs.state_bytes) > room
            };
            let mut start = match split.iter().sum::<f32>() {
                total if total > 0.0 => {
                    let left = split.iter().skip(device + 1).sum::<f32>() / total;
                    floor + ((units - floor) as f32 * left).round() as usize
                }
                _ if floor == end || !is_too_much(floor) => floor,
                _ => floor + Vec::from_iter(floor..end).partition_point(|&start| is_too_much(start)),
            };
            if let Some(count) = asked.filter(|_| device + 1 == last) {
                start = start.min(units - count);
            }
            if start >= end {
                continue;
            }
            match devices.open(device) {
                Ok(_) => {
                    homes[start..end].fill(device);
                    end = start;
                }
                Err(error) => log::warn!("skipped {error}"),
            }
        }
        Self { shares: scales.weigh(&homes), homes, verdicts: scales.verdicts }
    }

    /// The devices that run some node, in order of preference.
    pub(crate) fn used(&self) -> impl Iterator<Item = usize> {
        (0..self.shares.len()).filter(|&device| self.shares[device].working > 0)
    }

    /// The first of them.
    pub(crate) fn main_device(&self, devices: &Devices) -> Device {
        devices.info(self.used().next().unwrap_or(0)).clone()
    }

    /// How many layers a device has, without the embeddings and the output.
    pub(crate) fn layers_on(&self, device: usize) -> usize {
        self.homes[1..self.homes.len() - 1].iter().filter(|&&home| home == device).count()
    }
}

/// Sums up what each device would hold.
struct Scales<'a> {
    needs: &'a Needs<'a>,
    layers: &'a Layers<'a>,
    devices: &'a Devices,
    specs: HashMap<Value, TensorSpec>,
    verdicts: Verdicts,
}

impl<'a> Scales<'a> {
    fn new(needs: &'a Needs<'a>, layers: &'a Layers<'a>, devices: &'a Devices) -> Self {
        Self { needs, layers, devices, specs: needs.graph.tensors().collect(), verdicts: Verdicts::default() }
    }

    fn weigh(&mut self, homes: &[usize]) -> Vec<Share> {
        let mut shares = vec![Share::default(); self.devices.all().len()];
        let mut counted = HashSet::new();
        for (value, device) in self.layers.assign(homes, self.devices, &mut self.verdicts) {
            shares[device].working = self.needs.working;
            for &operand in &self.needs.graph.node(value).operands {
                match self.specs.get(&operand).filter(|_| counted.insert((operand, device))) {
                    Some(spec) if spec.usage() == Usage::State => shares[device].states.push(operand),
                    Some(spec) => shares[device].weights += self.footprint(device, spec),
                    None => {}
                }
            }
        }
        shares
    }

    /// A CPU isn't asked, since how it is opened depends on the answer.
    fn footprint(&self, device: usize, spec: &TensorSpec) -> u64 {
        let ask = || self.devices.open(device).ok()?.footprint(spec).ok();
        let is_asked = self.devices.info(device).kind != DeviceKind::Cpu;
        is_asked.then(ask).flatten().unwrap_or(spec.ty().bytes() as u64)
    }
}
