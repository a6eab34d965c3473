//! Which layers go where, and how much context then fits in the devices' free memory.

use tensor_ir::{DeviceKind, PAGE_TOKENS};

use super::Blueprint;
use super::options::MAX_CONTEXT;
use crate::error::ensure;
use crate::placement::{Devices, Needs, Plan, Share, Wishes};
use crate::{Error, ErrorKind, Result};

/// Room for this much context counts for more than fast weights or spare memory.
const USEFUL_CONTEXT: usize = 4096;
/// A default context below this is no use.
const LEAST_CONTEXT: usize = 256;

/// How a model and its draft model go on the devices.
pub(super) struct Fit {
    pub(super) context: usize,
    /// One for each blueprint.
    pub(super) plans: Vec<Plan>,
}

/// What the models put in one device's memory. The CPU's holds the shares of integrated GPUs too.
struct Load<'a> {
    device: usize,
    shares: Vec<(&'a Blueprint<'a>, &'a Share)>,
    weights: u64,
    working: u64,
    /// Whether the CPU's own weights stay in their file, from which the system reads them as needed.
    is_mapped: bool,
    /// What is left for the cache.
    room: u64,
}

/// Also books the memory with `devices`.
pub(super) fn fit(blueprints: &[Blueprint<'_>], devices: &mut Devices) -> Result<Fit> {
    let Blueprint { options, description, .. } = &blueprints[0];
    let wanted = options.context.unwrap_or(description.trained_context.min(MAX_CONTEXT));
    let modest = wanted.min(USEFUL_CONTEXT);
    let plans = plan(blueprints, devices, options.context.unwrap_or(modest));
    let loads = (0..devices.all().len()).map(|device| Load::new(device, blueprints, &plans, devices, modest));
    let loads: Vec<_> = loads.filter(|load| load.working > 0).collect();

    let comfortable = loads.iter().map(|load| load.comfortable_context(wanted)).min().unwrap_or(wanted);
    let context = options.context.unwrap_or(comfortable.max(LEAST_CONTEXT).min(wanted));
    loads.iter().try_for_each(|load| load.check(context, devices))?;
    ensure!(context <= MAX_CONTEXT, "the context can be at most {MAX_CONTEXT} tokens, not {context}");
    for load in loads.iter().filter(|load| load.is_mapped) {
        let (weights, free) = (size(load.weights), size(devices.room(load.device)));
        log::warn!("the weights take {weights} and {free} of memory is free, so they run from the file, more slowly");
        devices.keep_mapped(load.device);
        if devices.residency.mlock {
            log::warn!("the weights aren't locked in memory, as they don't fit");
            devices.residency.mlock = false;
        }
    }
    for (blueprint, plan) in blueprints.iter().zip(&plans) {
        for (device, share) in plan.shares.iter().enumerate() {
            devices.take(device, share.total(&|state| blueprint.state_bytes(state, context)));
        }
    }
    if context < wanted {
        log::warn!("the context is {context} tokens, as the model's full {wanted} don't fit in free memory");
    }
    Ok(Fit { context, plans })
}

/// A draft model is placed first, since it runs most often. The user's wishes are for the main model.
fn plan(blueprints: &[Blueprint<'_>], devices: &Devices, context: usize) -> Vec<Plan> {
    let (mut plans, mut reserved) = (Vec::new(), Vec::new());
    for (index, blueprint) in blueprints.iter().enumerate().rev() {
        let Blueprint { outline, options, working_bytes, .. } = blueprint;
        let state_bytes = &|state| blueprint.state_bytes(state, context);
        let needs = Needs { graph: &outline.graph, weights: &outline.weights, working: *working_bytes, state_bytes };
        let wishes = Wishes { gpu_layers: options.gpu_layers, tensor_split: &options.tensor_split };
        let plan = Plan::new(&needs, devices, if index == 0 { wishes } else { Wishes::default() }, &reserved);
        reserved = plan.shares.iter().map(|share| share.total(state_bytes)).collect();
        plans.insert(0, plan);
    }
    plans
}

impl<'a> Load<'a> {
    fn new(
        device: usize,
        blueprints: &'a [Blueprint<'a>],
        plans: &'a [Plan],
        devices: &Devices,
        modest: usize,
    ) -> Self {
        let of_tenant = |tenant: usize| blueprints.iter().zip(plans.iter().map(move |plan| &plan.shares[tenant]));
        let shares: Vec<_> = devices.tenants(device).flat_map(of_tenant).collect();
        let weights: u64 = shares.iter().map(|(_, share)| share.weights).sum();
        let working: u64 = shares.iter().map(|(_, share)| share.working).sum();
        let mut load = Self { device, shares, weights, working, is_mapped: false, room: 0 };

        let (free, is_cpu) = (devices.room(device), devices.info(device).kind == DeviceKind::Cpu);
        let may_map = is_cpu && devices.residency.mmap;
        let mappable = if may_map { of_tenant(device).map(|(_, share)| share.weights).sum() } else { 0 };
        load.is_mapped = mappable > 0 && load.cache(modest).saturating_add(weights + working) > free;
        load.room = free.saturating_sub(working + weights - if load.is_mapped { mappable } else { 0 });
        load
    }

    fn cache(&self, context: usize) -> u64 {
        let of = |(blueprint, share): &(&Blueprint<'_>, &Share)| {
            blueprint.cache_bytes(share.states.iter().copied(), context)
        };
        self.shares.iter().map(of).fold(0, u64::saturating_add)
    }

    fn longest_context(&self, wanted: usize, bytes: u64) -> usize {
        highest_passing(wanted, |context| self.cache(context) <= bytes)
    }

    /// Mapped weights compete with the cache for memory, and other programs want some too.
    fn comfortable_context(&self, wanted: usize) -> usize {
        let share = if self.is_mapped { self.room / 4 } else { self.room / 8 * 7 };
        self.longest_context(wanted, share).max(self.longest_context(wanted, self.room).min(USEFUL_CONTEXT))
    }

    fn check(&self, context: usize, devices: &Devices) -> Result<()> {
        if self.cache(context) <= self.room && self.room > 0 {
            return Ok(());
        }
        let Blueprint { source, options, .. } = self.shares[0].0;
        let is_cpu = devices.info(self.device).kind == DeviceKind::Cpu;
        let advice = match self.longest_context(context, self.room) {
            most if most > 0 && self.room > 0 => format!("use a context of at most {most}"),
            _ if is_cpu && !options.mmap => "let the weights stay mapped, or use a smaller model".into(),
            _ if is_cpu => "use a smaller model or another device".into(),
            _ if options.fallback => "ask for fewer layers there, or leave their placement to brisq".into(),
            _ => "use a smaller model, or let the CPU take some layers".into(),
        };
        let message = format!(
            "{}: a context of {context} tokens takes {} of memory, besides {} of weights and {} to work in, but {} has \
             {} free; {advice}",
            source.path().display(),
            size(self.cache(context)),
            size(self.weights),
            size(self.working),
            devices.info(self.device),
            size(devices.room(self.device)),
        );
        Err(Error::new(ErrorKind::OutOfMemory, message))
    }
}

/// `most` if it passes, or else the most whole pages' worth of tokens that do, or zero.
fn highest_passing(most: usize, passes: impl Fn(usize) -> bool) -> usize {
    if passes(most) {
        return most;
    }
    let (mut passing, mut failing) = (0, most.div_ceil(PAGE_TOKENS));
    while failing - passing > 1 {
        let middle = passing.midpoint(failing);
        *if passes(middle * PAGE_TOKENS) { &mut passing } else { &mut failing } = middle;
    }
    passing * PAGE_TOKENS
}

pub(super) fn size(bytes: u64) -> String {
    let (unit, name) = if bytes < 1 << 30 { (1 << 20, "MiB") } else { (1 << 30, "GiB") };
    format!("{:.1} {name}", bytes as f64 / f64::from(unit))
}
