//! Finding GPUs.

use std::collections::HashSet;
use std::sync::OnceLock;
use std::task::{Context, Poll, Waker};

use brisq_gpu::KernelCache;
use tensor_ir::{DeviceInfo, DeviceKind, Error, Result};
use wgpu::{Adapter, DeviceType};

use crate::platform;

/// What the kernels need of a workgroup.
pub(crate) const SHARED_BYTES: u32 = 32 << 10;
const THREADS: u32 = 256;
/// The most buffers that a kernel binds.
pub(crate) const BUFFERS: u32 = 11;
const DRIVER_VARIABLES: [&str; 3] = ["VK_DRIVER_FILES", "VK_ADD_DRIVER_FILES", "VK_ICD_FILENAMES"];

/// The adapters that can run the kernels. Drivers are loaded on the first call, and stay.
pub(crate) fn all() -> Result<&'static [Adapter]> {
    static ADAPTERS: OnceLock<Result<Vec<Adapter>>> = OnceLock::new();
    ADAPTERS.get_or_init(find).as_deref().map_err(Clone::clone)
}

fn find() -> Result<Vec<Adapter>> {
    if cfg!(target_os = "linux") && !may_have_device() {
        return Err(Error::unsupported("this machine shows no GPU; for a software driver, name it in VK_DRIVER_FILES"));
    }
    let backends = wgpu::Instance::enabled_backend_features();
    let flags = wgpu::InstanceFlags::empty().with_env();
    let descriptor =
        wgpu::InstanceDescriptor { backends, flags, ..wgpu::InstanceDescriptor::new_without_display_handle() };
    let load = || Ok(ready(wgpu::Instance::new(descriptor).enumerate_adapters(backends)));
    // This runs every installed driver's code, even for a user who would be content with the CPU.
    let named = DRIVER_VARIABLES.map(|name| std::env::var(name).unwrap_or_default()).join(";");
    let adapters = KernelCache::new("vulkan").attempt(&["drivers", &named], "loading Vulkan's drivers", load);
    let adapters = adapters.inspect_err(|_| log::warn!("Vulkan is set aside; `brisq devices` says why"))?;
    let (usable, small): (Vec<_>, Vec<_>) = adapters.into_iter().partition(is_large_enough);
    if !usable.is_empty() {
        return Ok(once_each(usable, |adapter| adapter.get_info().device_pci_bus_id));
    }
    Err(Error::unsupported(match small.first() {
        Some(adapter) => format!(
            "{} lacks workgroups of {THREADS} threads with {SHARED_BYTES} bytes and {BUFFERS} buffers",
            adapter.get_info().name
        ),
        None => platform::NO_DEVICE.into(),
    }))
}

/// Two drivers may offer one GPU, as RADV and AMDVLK do. A model would be split between them, as if it had twice the
/// memory. An address on the bus that is empty isn't known.
fn once_each<T>(mut gpus: Vec<T>, address: impl Fn(&T) -> String) -> Vec<T> {
    let mut seen = HashSet::new();
    gpus.retain(|gpu| {
        let address = address(gpu);
        address.is_empty() || seen.insert(address)
    });
    gpus
}

/// Whether there is a GPU's device file, or the user has named a driver. Otherwise only a software driver could answer,
/// and loading that would slow every start.
fn may_have_device() -> bool {
    const FILES: [&str; 5] = ["/dev/nvidiactl", "/dev/nvhost-gpu", "/dev/dxg", "/dev/mali0", "/dev/kgsl-3d0"];
    let renders = |entry: std::fs::DirEntry| entry.file_name().to_string_lossy().starts_with("renderD");
    DRIVER_VARIABLES.iter().any(|name| std::env::var_os(name).is_some())
        || FILES.iter().any(|file| std::path::Path::new(file).exists())
        // NVIDIA's driver makes its files only when it is first used.
        || std::path::Path::new("/proc/driver/nvidia").exists()
        || std::fs::read_dir("/dev/dri").is_ok_and(|entries| entries.flatten().any(renders))
}

fn is_large_enough(adapter: &Adapter) -> bool {
    let limits = adapter.limits();
    limits.max_compute_workgroup_storage_size >= SHARED_BYTES
        && limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x) >= THREADS
        && limits.max_storage_buffers_per_shader_stage >= BUFFERS
}

pub(crate) fn describe(adapter: &Adapter) -> DeviceInfo {
    let info = adapter.get_info();
    let kind = match info.device_type {
        DeviceType::DiscreteGpu => DeviceKind::Gpu,
        DeviceType::IntegratedGpu | DeviceType::VirtualGpu => DeviceKind::IntegratedGpu,
        DeviceType::Cpu | DeviceType::Other => DeviceKind::Software,
    };
    let mut device = DeviceInfo::new(info.name, kind);
    (device.memory, device.free_memory) = platform::memory(adapter, kind).unwrap_or_default();
    device
}

/// The result of one of wgpu's futures, which outside a browser are complete from the start.
pub(crate) fn ready<T>(future: impl Future<Output = T>) -> T {
    match std::pin::pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending => unreachable!("wgpu answers at once on native platforms"),
    }
}

#[cfg(test)]
mod tests {
    use super::once_each;

    #[test]
    fn a_gpu_with_two_drivers_is_listed_once() {
        let gpus = vec![(0, "0000:03:00.0"), (1, ""), (2, "0000:04:00.0"), (3, "0000:03:00.0"), (4, "")];
        let listed: Vec<u8> = once_each(gpus, |gpu| gpu.1.into()).iter().map(|gpu| gpu.0).collect();
        assert_eq!(listed, [0, 1, 2, 4]);
    }
}
