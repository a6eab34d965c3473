//! Which of the runtime's devices are offered.
#![allow(unsafe_code)]

use std::ffi::CStr;

use brisq_simt::Handle;
use tensor_ir::{DeviceInfo, DeviceKind, Error, Result};

use crate::api::{Api, Description};

const INTEL: u32 = 0x8086;
/// What the largest kernels take.
const WORKGROUP: u32 = 256;
const LOCAL_MEMORY: u64 = 48 << 10;
const SUBGROUPS: u32 = 16 | 32;

pub(crate) struct Found {
    pub(crate) handle: Handle,
    pub(crate) about: Description,
}

/// The devices that can run the kernels, GPUs first.
pub(crate) fn all(api: &Api) -> Result<Vec<Found>> {
    let mut count = 0;
    // SAFETY: it only writes a number.
    unsafe { api.count(&mut count) }.map_err(|error| Error::unsupported(error.to_string()))?;
    choose((0..count).map(|index| {
        let mut found = Found { handle: Handle::NULL, about: Description::EMPTY };
        // SAFETY: it only writes its results.
        unsafe { api.describe(index, &mut found.handle, &mut found.about) }.map(|()| found)
    }))
}

fn choose(devices: impl Iterator<Item = Result<Found>>) -> Result<Vec<Found>> {
    let mut chosen = brisq_simt::usable(devices.map(|found| found.and_then(Found::checked))).map_err(|error| {
        let needs = "an Intel GPU, Intel's compute driver, and on Linux access to /dev/dri";
        Error::unsupported(format!("{error}; SYCL needs {needs}. Source oneAPI's setvars script, and try sycl-ls"))
    })?;
    // The driver lists each GPU for OpenCL too, where launches are slower.
    let on_level_zero = chosen.iter().filter(|found| found.about.is_level_zero);
    let names: Vec<_> = on_level_zero.map(|found| found.about.name).collect();
    chosen.retain(|found| found.about.is_level_zero || !names.contains(&found.about.name));
    chosen.sort_by_key(|found| (!found.about.is_gpu, found.about.is_integrated));
    Ok(chosen)
}

impl Found {
    fn checked(self) -> Result<Self> {
        let about = &self.about;
        let needs = [
            (about.vendor == INTEL || !about.is_gpu, "isn't Intel's"),
            (about.has_usm, "lacks unified shared memory"),
            (about.has_f16, "lacks 16-bit floats"),
            (about.subgroups & SUBGROUPS == SUBGROUPS, "lacks subgroups of 16 or 32"),
            (about.workgroup >= WORKGROUP, "has too small workgroups"),
            (about.local_memory >= LOCAL_MEMORY, "has too little local memory"),
        ];
        match needs.into_iter().find(|(holds, _)| !holds) {
            Some((_, fault)) => Err(Error::unsupported(format!("{} {fault}", text(&about.name)))),
            None => Ok(self),
        }
    }

    pub(crate) fn info(&self) -> DeviceInfo {
        let about = &self.about;
        let kind = match (about.is_gpu, about.is_integrated) {
            (false, _) => DeviceKind::Software,
            (true, true) => DeviceKind::IntegratedGpu,
            (true, false) => DeviceKind::Gpu,
        };
        let mut info = DeviceInfo::new(text(&about.name), kind);
        info.memory = about.memory;
        // Where the driver doesn't say what is in use, the desktop gets a share.
        let free = if about.free_memory > 0 { about.free_memory } else { about.memory - about.memory / 8 };
        info.free_memory = free.min(about.memory);
        info
    }

    /// The product and its driver.
    pub(crate) fn identity(&self) -> String {
        let interface = if self.about.is_level_zero { "Level Zero" } else { "OpenCL" };
        format!("{}, {interface} driver {}", text(&self.about.name), text(&self.about.driver))
    }
}

fn text(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().trim().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A discrete GPU under Level Zero, until `change` has its way.
    fn device(name: &str, change: fn(&mut Description)) -> Result<Found> {
        let mut about = Description::EMPTY;
        about.name[..name.len()].copy_from_slice(name.as_bytes());
        (about.vendor, about.subgroups, about.workgroup, about.local_memory) = (0x8086, 8 + 16 + 32, 1024, 65536);
        (about.is_gpu, about.is_level_zero, about.has_usm, about.has_f16) = (true, true, true, true);
        change(&mut about);
        Ok(Found { handle: Handle::NULL, about })
    }

    #[test]
    fn each_gpu_is_listed_once_with_the_best_first() {
        let devices = [
            device("Core", |about| (about.is_gpu, about.is_level_zero) = (false, false)),
            device("Iris", |about| (about.is_integrated, about.is_level_zero) = (true, false)),
            device("Arc", |about| about.is_level_zero = false),
            Err(Error::unsupported("a broken one")),
            device("Arc", |_| ()),
            device("Arc", |_| ()),
        ];
        let summary = |found: &Found| (found.info().kind, found.about.is_level_zero);
        let chosen: Vec<_> = choose(devices.into_iter()).unwrap().iter().map(summary).collect();
        let (arc, iris) = ((DeviceKind::Gpu, true), (DeviceKind::IntegratedGpu, false));
        assert_eq!(chosen, [arc, arc, iris, (DeviceKind::Software, false)]);
    }

    #[test]
    fn an_unfit_device_is_refused_with_the_reason() {
        let refusal = |change| choose([device("X", change)].into_iter()).err().unwrap().to_string();
        assert!(refusal(|about| about.vendor = 0x10DE).starts_with("X isn't Intel's"));
        assert!(refusal(|about| about.subgroups = 8 + 16).starts_with("X lacks subgroups"));
        assert!(refusal(|about| about.local_memory = 32768).starts_with("X has too little local memory"));
        assert!(choose([].into_iter()).err().unwrap().to_string().contains("Intel's compute driver"));
    }

    #[test]
    fn free_memory_is_estimated_where_the_driver_is_silent() {
        let free = |change| device("X", change).unwrap().info().free_memory;
        assert_eq!(free(|about| (about.memory, about.free_memory) = (800, 300)), 300);
        assert_eq!(free(|about| about.memory = 800), 700);
    }
}
