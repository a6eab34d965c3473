//! The devices that a model may use, in order of preference. Each is opened when it is first needed.

use std::sync::OnceLock;

use regex_lite::Regex;
use tensor_ir::DeviceKind;

use super::residency::Residency;
use crate::backends::parse_device;
use crate::{Backends, Device, Error, LoadOptions, Result};

pub(crate) struct Devices {
    members: Vec<Member>,
    /// Patterns of weights' names, each with the device for them.
    overrides: Vec<(Regex, usize)>,
    backend_options: Vec<(String, String)>,
    pub(crate) residency: Residency,
}

struct Member {
    info: Device,
    /// A failure is kept too, since an attempt may run a whole self-check.
    open: OnceLock<Result<tensor_ir::Device>>,
    /// What earlier graphs have been given.
    taken: u64,
    is_mapped: bool,
}

impl Devices {
    pub(crate) fn choose(options: &LoadOptions) -> Result<Self> {
        let backends = Backends::for_options(options);
        let mut devices = Self::preferred(&backends, options)?;
        if options.fallback && devices.members.iter().all(|member| member.info.kind != DeviceKind::Cpu) {
            backends.find("cpu").into_iter().for_each(|cpu| devices.add(cpu));
        }
        backends.log_skipped();
        for (pattern, name) in &options.tensor_overrides {
            let regex = Regex::new(pattern)
                .map_err(|error| Error::invalid(format!("the tensor pattern {pattern} is wrong: {error}")))?;
            devices.overrides.push((regex, devices.named(name)?));
        }
        Ok(devices)
    }

    /// The first of those that would be chosen.
    pub(crate) fn first(options: &LoadOptions) -> Result<Device> {
        Ok(Self::preferred(&Backends::for_options(options), options)?.info(0).clone())
    }

    /// The CPU alone, if it is there beside devices that the user didn't ask for.
    pub(crate) fn last_resort(&self, options: &LoadOptions) -> Option<Self> {
        let cpu = self.all().skip(1).find(|device| device.kind == DeviceKind::Cpu)?;
        let mut devices = Self::none(options);
        devices.add(cpu.clone());
        (options.device.is_none() && !options.wants_gpu()).then_some(devices)
    }

    fn none(options: &LoadOptions) -> Self {
        let mut backend_options = options.backend_options.clone();
        let threads = options.threads.map(|threads| ("threads".to_owned(), threads.to_string()));
        backend_options.extend(threads.filter(|_| options.backend_options.iter().all(|given| given.0 != "threads")));
        Self { members: Vec::new(), overrides: Vec::new(), backend_options, residency: Residency::new(options) }
    }

    /// Those that are named, or else the fastest.
    fn preferred(backends: &Backends, options: &LoadOptions) -> Result<Self> {
        let mut devices = Self::none(options);
        match options.device.as_deref() {
            _ if options.gpu_layers == Some(0) => devices.add(backends.find("cpu")?),
            Some(list) => {
                list.split(',').try_for_each(|name| backends.find(name.trim()).map(|found| devices.add(found)))?
            }
            None => devices.add_fastest(backends.fastest_first(options.wants_gpu())?)?,
        }
        Ok(devices)
    }

    fn add(&mut self, info: Device) {
        if self.members.iter().all(|member| (member.info.backend, member.info.index) != (info.backend, info.index)) {
            self.members.push(Member { info, open: OnceLock::new(), taken: 0, is_mapped: false });
        }
    }

    /// The fastest device that opens, and if it is a card, its backend's other cards.
    fn add_fastest(&mut self, ranked: Vec<Device>) -> Result<()> {
        let mut ranked = ranked.into_iter().peekable();
        while let Some(first) = ranked.next() {
            let (backend, kind) = (first.backend, first.kind);
            self.add(first);
            if kind == DeviceKind::Cpu {
                for gpu in ranked.filter(|device| device.kind == DeviceKind::IntegratedGpu) {
                    log::info!("{gpu} ({}) is used only on request, since it may be slower than the CPU", gpu.name);
                }
                break;
            }
            match self.open(0) {
                Ok(_) => {
                    let is_twin = |other: &Device| {
                        (other.backend, other.kind, kind) == (backend, DeviceKind::Gpu, DeviceKind::Gpu)
                    };
                    ranked.filter(is_twin).for_each(|twin| self.add(twin));
                    break;
                }
                Err(error) if ranked.peek().is_none() => return Err(error),
                Err(error) => {
                    self.members.clear();
                    log::warn!("skipped {error}");
                }
            }
        }
        Ok(())
    }

    fn named(&self, wanted: &str) -> Result<usize> {
        let (backend, index) = parse_device(wanted)?;
        let fits = |device: &Device| device.backend == backend && index.is_none_or(|index| index == device.index);
        self.all().position(fits).ok_or_else(|| {
            let names: Vec<String> = self.all().map(Device::to_string).collect();
            Error::invalid(format!(
                "tensors can't go to {wanted}, as the model may use only {}; add it to the devices",
                names.join(", ")
            ))
        })
    }

    pub(crate) fn all(&self) -> impl ExactSizeIterator<Item = &Device> {
        self.members.iter().map(|member| &member.info)
    }

    pub(crate) fn info(&self, device: usize) -> &Device {
        &self.members[device].info
    }

    /// The device that takes whatever the others can't.
    pub(super) fn last(&self) -> usize {
        self.members.len() - 1
    }

    pub(super) fn override_for(&self, weight: &str) -> Option<usize> {
        self.overrides.iter().find(|(pattern, _)| pattern.is_match(weight)).map(|&(_, device)| device)
    }

    /// The CPU whose memory an integrated GPU uses. One that has more than the CPU was given its own by the firmware.
    fn host(&self, device: usize) -> Option<usize> {
        let gpu = Some(self.info(device)).filter(|info| info.kind == DeviceKind::IntegratedGpu)?;
        self.all().position(|info| info.kind == DeviceKind::Cpu && gpu.memory <= info.memory)
    }

    /// The devices that keep their tensors in this one's memory, itself included.
    pub(crate) fn tenants(&self, device: usize) -> impl Iterator<Item = usize> {
        (0..self.members.len()).filter(move |&other| other == device || self.host(other) == Some(device))
    }

    /// The bytes that may still be given out. An accelerator keeps some for its driver and the screen, and for the
    /// rounding of caches and working memory.
    pub(crate) fn room(&self, device: usize) -> u64 {
        let (info, usable) = (self.info(device), |free: u64| free - free / 16);
        let taken = self.tenants(device).map(|tenant| self.members[tenant].taken).sum();
        let own = match info.kind {
            _ if info.memory == 0 => u64::MAX,
            DeviceKind::Cpu => info.free_memory.saturating_sub(taken),
            _ => usable(info.free_memory).saturating_sub(taken),
        };
        self.host(device).map_or(own, |cpu| own.min(usable(self.room(cpu))))
    }

    pub(crate) fn take(&mut self, device: usize, bytes: u64) {
        self.members[device].taken += bytes;
    }

    /// Has a CPU that isn't open yet leave the weights in their file.
    pub(crate) fn keep_mapped(&mut self, device: usize) {
        self.members[device].is_mapped = true;
    }

    pub(super) fn open(&self, device: usize) -> Result<&tensor_ir::Device> {
        let Member { info, open, is_mapped, .. } = &self.members[device];
        let attempt = || {
            let mut pairs: Vec<_> = self.backend_options.iter().map(|(name, value)| (&**name, &**value)).collect();
            if *is_mapped && pairs.iter().all(|&(name, _)| name != "repack") {
                pairs.push(("repack", "false"));
            }
            if self.residency.mlock {
                pairs.push(("mlock", "true"));
            }
            info.plugin.open(info.index, &pairs).map_err(|error| Error::from(error).about(info))
        };
        open.get_or_init(attempt).as_ref().map_err(Error::clone)
    }
}
