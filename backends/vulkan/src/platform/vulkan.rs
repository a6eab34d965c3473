//! Vulkan's answers.

use std::ffi::CStr;

use ash::vk;
use tensor_ir::DeviceKind;
use wgpu::Adapter;
use wgpu::hal::{DeviceError, Queue};

use crate::settings::Traits;

pub(crate) const NAME: &CStr = c"vulkan";
pub(crate) const NO_DEVICE: &str =
    "no Vulkan driver with a device was found; install the GPU's driver and the Vulkan loader";

pub(crate) fn traits(adapter: &Adapter) -> Traits {
    let info = adapter.get_info();
    // Every driver takes packed dot products, but on a GPU without the instruction they are slower than floats.
    let dots: Option<vk::PhysicalDeviceShaderIntegerDotProductProperties<'_>> =
        properties(adapter, ash::khr::shader_integer_dot_product::NAME, Some(vk::API_VERSION_1_3));
    let dots = dots.unwrap_or_default();
    let driver: Option<vk::PhysicalDeviceDriverProperties<'_>> =
        properties(adapter, ash::khr::driver_properties::NAME, Some(vk::API_VERSION_1_2));
    Traits {
        narrowest_subgroup: info.subgroup_min_size,
        widest_subgroup: info.subgroup_max_size,
        packed_dots: dots.integer_dot_product4x8_bit_packed_signed_accelerated == vk::TRUE,
        // A kernel would have to ask for `DenormPreserve`, and naga never does.
        subnormals: false,
        matrices: has_real_matrices(driver.unwrap_or_default().driver_id, &dots),
        cores: cores(adapter),
    }
}

/// llama.cpp's authors found that AMD's own drivers list cooperative matrices for GPUs without the instructions too.
/// Those came with RDNA 3, as did a dot product of signed with unsigned bytes.
fn has_real_matrices(driver: vk::DriverId, dots: &vk::PhysicalDeviceShaderIntegerDotProductProperties<'_>) -> bool {
    let lists_them_always = matches!(driver, vk::DriverId::AMD_PROPRIETARY | vk::DriverId::AMD_OPEN_SOURCE);
    !lists_them_always || dots.integer_dot_product4x8_bit_packed_mixed_signedness_accelerated == vk::TRUE
}

/// Only NVIDIA's and AMD's drivers tell.
fn cores(adapter: &Adapter) -> Option<u32> {
    let nvidia: Option<vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV<'_>> =
        properties(adapter, ash::nv::shader_sm_builtins::NAME, None);
    if let Some(nvidia) = nvidia {
        return Some(nvidia.shader_sm_count);
    }
    let amd: vk::PhysicalDeviceShaderCorePropertiesAMD<'_> =
        properties(adapter, ash::amd::shader_core_properties::NAME, None)?;
    Some(amd.shader_engine_count * amd.shader_arrays_per_engine_count * amd.compute_units_per_shader_array)
}

/// An extension's properties, if the device has it, or has the version that took it in.
fn properties<T>(adapter: &Adapter, extension: &CStr, promoted_in: Option<u32>) -> Option<T>
where
    T: Default + vk::ExtendsPhysicalDeviceProperties2,
{
    // SAFETY: the handles are only used for queries, while `adapter` keeps them alive.
    let hal = unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }?;
    let instance = hal.shared_instance();
    let about = hal.physical_device_capabilities();
    let needed = if about.supports_extension(extension) { vk::API_VERSION_1_1 } else { promoted_in? };
    if instance.instance_api_version().min(about.properties().api_version) < needed {
        return None;
    }
    let mut wanted = T::default();
    let mut all = vk::PhysicalDeviceProperties2::default().push_next(&mut wanted);
    // SAFETY: the device is this instance's, and both have the version or the extension that the query needs.
    unsafe { instance.raw_instance().get_physical_device_properties2(hal.raw_physical_device(), &mut all) };
    Some(wanted)
}

/// The size of the device's own memory, and what is left of this process's budget there.
pub(crate) fn memory(adapter: &Adapter, kind: DeviceKind) -> Option<(u64, u64)> {
    // SAFETY: the handles are only used for queries, while `adapter` keeps them alive.
    let hal = unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }?;
    let (instance, device, about) =
        (hal.shared_instance(), hal.raw_physical_device(), hal.physical_device_capabilities());
    let has_budget = about.supports_extension(ash::ext::memory_budget::NAME)
        && instance.instance_api_version().min(about.properties().api_version) >= vk::API_VERSION_1_1;
    let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
    if has_budget {
        let mut properties = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
        // SAFETY: the device is this instance's, and both have the version and the extension that the query needs.
        unsafe { instance.raw_instance().get_physical_device_memory_properties2(device, &mut properties) };
    }
    // SAFETY: the device is this instance's.
    let properties = unsafe { instance.raw_instance().get_physical_device_memory_properties(device) };
    let heaps = properties.memory_heaps_as_slice().iter().enumerate();
    let own = heaps.filter(|(_, heap)| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
    let (index, heap) = own.max_by_key(|(_, heap)| heap.size)?;
    // Without a budget, leave room for the desktop, or for the host whose memory it is.
    let guess = if kind == DeviceKind::Gpu { heap.size / 8 * 7 } else { heap.size / 2 };
    Some((
        heap.size,
        if has_budget { budget.heap_budget[index].saturating_sub(budget.heap_usage[index]) } else { guess },
    ))
}

/// wgpu panics if a device turns out to be lost while it waits, so the long wait is the driver's.
pub(crate) fn wait_in_driver(queue: &wgpu::Queue) -> Result<(), DeviceError> {
    // SAFETY: nothing is destroyed, and nothing else uses the queue meanwhile, since calls on a device never overlap.
    unsafe { queue.as_hal::<wgpu::hal::api::Vulkan>().map_or(Ok(()), |queue| queue.wait_for_idle()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amds_own_drivers_are_believed_about_matrices_only_from_rdna_3() {
        let rdna_2 = vk::PhysicalDeviceShaderIntegerDotProductProperties::default()
            .integer_dot_product4x8_bit_packed_signed_accelerated(true);
        let rdna_3 = rdna_2.integer_dot_product4x8_bit_packed_mixed_signedness_accelerated(true);
        for driver in [vk::DriverId::AMD_PROPRIETARY, vk::DriverId::AMD_OPEN_SOURCE] {
            assert!(!has_real_matrices(driver, &rdna_2));
            assert!(has_real_matrices(driver, &rdna_3));
        }
        for driver in [vk::DriverId::MESA_RADV, vk::DriverId::NVIDIA_PROPRIETARY] {
            assert!(has_real_matrices(driver, &rdna_2));
        }
    }
}
