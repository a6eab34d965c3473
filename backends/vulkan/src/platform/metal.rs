//! Metal's answers.

use std::ffi::CStr;

use objc2_metal::{MTLDevice, MTLGPUFamily};
use tensor_ir::DeviceKind;
use wgpu::Adapter;
use wgpu::hal::DeviceError;

use crate::settings::Traits;

pub(crate) const NAME: &CStr = c"metal";
pub(crate) const NO_DEVICE: &str = "Metal lists no GPU; choose another device";
/// The threads in a SIMD-group on Apple's own GPUs.
const APPLE_SUBGROUP: u32 = 32;

/// wgpu gives every device subgroups of 4 to 64, and lists matrices for the AMD and Intel GPUs in older Macs too.
pub(crate) fn traits(adapter: &Adapter) -> Traits {
    let info = adapter.get_info();
    // SAFETY: the device is only used for a query, while `adapter` keeps it alive.
    let hal = unsafe { adapter.as_hal::<wgpu::hal::api::Metal>() };
    // This family begins with the A14 and the M1.
    let is_apple = hal.is_some_and(|hal| hal.raw_device().supportsFamily(MTLGPUFamily::Apple7));
    Traits {
        narrowest_subgroup: if is_apple { APPLE_SUBGROUP } else { info.subgroup_min_size },
        widest_subgroup: if is_apple { APPLE_SUBGROUP } else { info.subgroup_max_size },
        // Metal has no such function, so naga writes four multiplies.
        packed_dots: false,
        subnormals: is_apple,
        matrices: is_apple,
        // Metal doesn't tell. A Mac's GPU has 7 to 80, and a guess that is too low would leave the larger ones idle.
        cores: (is_apple && cfg!(target_os = "macos")).then_some(64),
    }
}

/// The memory that the GPU can use without slowing down, and what this process has left of it.
pub(crate) fn memory(adapter: &Adapter, _: DeviceKind) -> Option<(u64, u64)> {
    // SAFETY: the device is only used for queries, while `adapter` keeps it alive.
    let hal = unsafe { adapter.as_hal::<wgpu::hal::api::Metal>() }?;
    let device = hal.raw_device();
    // Older phones lack the call. Their largest buffer is about the share of the memory that the GPU may take.
    let total = if objc2::available!(macos = 10.12, ios = 16.0, ..) {
        device.recommendedMaxWorkingSetSize()
    } else {
        adapter.limits().max_buffer_size
    };
    Some((total, total.saturating_sub(device.currentAllocatedSize() as u64)))
}

/// On Metal wgpu's own wait never fails. Work that was given up shows in the queue's receipts.
pub(crate) fn wait_in_driver(_: &wgpu::Queue) -> Result<(), DeviceError> {
    Ok(())
}
