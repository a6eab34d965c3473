//! Finding devices, and what they say of themselves.

use std::collections::HashMap;

use opencl3::device::{self, Device};
use opencl3::platform::get_platforms;
use opencl3::types::cl_device_type;
use tensor_ir::{DeviceInfo, DeviceKind, Error, Result};

use crate::driver::{self, Status, TEXEL_BYTES};

/// Devices that a processor serves, though their drivers may call them GPUs.
const SOFTWARE: [&str; 2] = ["llvmpipe", "Basic Render"];
/// Makers whose GPUs always share the system's memory.
const INTEGRATED_MAKERS: [&str; 4] = ["qualcomm", "arm", "imagination", "apple"];
const OPENCL_C_3: &str = "-cl-std=CL3.0";

/// A device that can run the kernels.
pub(crate) struct Found {
    pub(crate) device: Device,
    pub(crate) info: DeviceInfo,
    /// Its name and the versions of its software.
    pub(crate) identity: String,
    /// The compiler's option for the newest OpenCL C that it has, which its extensions may need.
    pub(crate) standard: &'static str,
    pub(crate) extensions: Vec<String>,
    /// Whether it is an Adreno under Qualcomm's own driver.
    pub(crate) is_adreno: bool,
    pub(crate) compute_units: usize,
    /// The most threads in a workgroup.
    pub(crate) threads: usize,
    pub(crate) buffer_bytes: usize,
    /// The largest buffer that an image can cover, or zero.
    pub(crate) image_bytes: usize,
    vendor: u32,
    /// Its driver's name.
    platform: String,
}

/// The usable devices, the likely best first.
pub(crate) fn all() -> Result<Vec<Found>> {
    driver::library()?;
    let (mut found, mut reasons) = (Vec::new(), Vec::new());
    // With no driver installed the loader gives an error, and one broken driver mustn't hide the others.
    for platform in get_platforms().unwrap_or_default() {
        let name = platform.name().unwrap_or_default();
        for device in platform.get_devices(device::CL_DEVICE_TYPE_ALL).unwrap_or_default() {
            match describe(Device::new(device), &name) {
                Ok(usable) => found.push(usable),
                Err(error) => reasons.push(error.to_string()),
            }
        }
    }
    if found.is_empty() {
        reasons.push("install the GPU's OpenCL driver".into());
        return Err(Error::unsupported(format!("OpenCL has no usable device; {}", reasons.join("; "))));
    }
    // Windows lists a twin that translates to Direct3D beside the maker's own.
    found.sort_by_key(|found| (found.info.kind == DeviceKind::Software, found.platform.contains("OpenCLOn12")));
    let mut drivers = CardDrivers::default();
    found.retain(|found| found.info.kind != DeviceKind::Gpu || drivers.is_first(found.vendor, &found.platform));
    Ok(found)
}

/// The first driver that offered each maker's cards. Another offers the same cards again, and a model would be split
/// between a card and itself.
#[derive(Default)]
struct CardDrivers(HashMap<u32, String>);

impl CardDrivers {
    fn is_first(&mut self, vendor: u32, platform: &str) -> bool {
        self.0.entry(vendor).or_insert_with(|| platform.into()).as_str() == platform
    }
}

/// Intel's drivers also offer an "accelerator" that emulates an FPGA on the processor.
fn is_software(sorts: cl_device_type, name: &str) -> bool {
    sorts & (device::CL_DEVICE_TYPE_GPU | device::CL_DEVICE_TYPE_CPU) != device::CL_DEVICE_TYPE_GPU
        || SOFTWARE.iter().any(|software| name.contains(software))
}

/// OpenCL 2 deprecated the question of unified memory, so a driver may refuse it.
fn is_integrated(has_unified_memory: bool, vendor: &str) -> bool {
    let maker = vendor.split_whitespace().next().unwrap_or_default();
    has_unified_memory || INTEGRATED_MAKERS.iter().any(|known| maker.eq_ignore_ascii_case(known))
}

fn describe(device: Device, platform: &str) -> Result<Found> {
    const ASK: &str = "describe a device";
    let (name, version) = (device.name().or_fail(ASK)?.trim().to_owned(), device.version().or_fail(ASK)?);
    let unusable = |reason| Error::unsupported(format!("{name} {reason}"));
    let language = device.opencl_c_version().unwrap_or_default();
    let standard = standard(&version, &language).ok_or_else(|| unusable("lacks OpenCL C 1.2"))?;
    let threads = device.max_work_item_sizes().or_fail(ASK)?.first().copied().unwrap_or(0);
    let threads = threads.min(device.max_work_group_size().or_fail(ASK)?);
    for (holds, reason) in [
        (device.available(), "is switched off"),
        (device.compiler_available(), "has no compiler"),
        (device.endian_little(), "is big-endian"),
        (Ok(threads >= crate::source::FEWEST_THREADS as usize), "has too small workgroups"),
    ] {
        holds.or_fail(ASK)?.then_some(()).ok_or_else(|| unusable(reason))?;
    }

    let mut extensions: Vec<String> = device.extensions().or_fail(ASK)?.split_whitespace().map(Into::into).collect();
    let is_adreno = extensions.iter().any(|extension| extension.starts_with("cl_qcom_"));
    let is_nvidia = extensions.iter().any(|extension| extension == "cl_nv_device_attribute_query");
    let has_unified_memory = device.host_unified_memory().unwrap_or(false)
        || (is_nvidia && device.integrated_memory_nv().is_ok_and(|answer| answer != 0));
    let kind = if is_software(device.dev_type().or_fail(ASK)?, &name) {
        DeviceKind::Software
    } else if is_integrated(has_unified_memory, &device.vendor().unwrap_or_default()) {
        DeviceKind::IntegratedGpu
    } else {
        DeviceKind::Gpu
    };
    // Some of Qualcomm's drivers for Linux give only the maker's name, and apps rank devices by the product's.
    let product = if is_adreno && !name.contains("Adreno") { format!("{name} Adreno") } else { name.clone() };
    let mut info = DeviceInfo::new(product, kind);
    info.memory = device.global_mem_size().or_fail(ASK)?;
    // OpenCL doesn't say what is in use, so the desktop gets a share.
    info.free_memory = info.memory - info.memory / 8;

    // In OpenCL 3 subgroups are a feature, which needn't be listed.
    if standard == OPENCL_C_3 && device.max_num_sub_groups().is_ok_and(|count| count > 0) {
        extensions.push("cl_khr_subgroups".into());
    }
    let has_images = device.image_support().unwrap_or(false);
    let texels = if has_images { device.image_max_buffer_size().unwrap_or(0) } else { 0 };
    Ok(Found {
        identity: format!("{name}, {version}, driver {}", device.driver_version().or_fail(ASK)?),
        is_adreno,
        compute_units: device.max_compute_units().or_fail(ASK)? as usize,
        // Some compilers hold byte offsets in signed words.
        buffer_bytes: device.max_mem_alloc_size().or_fail(ASK)?.min(i32::MAX as u64) as usize,
        image_bytes: texels.saturating_mul(TEXEL_BYTES),
        vendor: device.vendor_id().or_fail(ASK)?,
        platform: platform.into(),
        device,
        info,
        standard,
        extensions,
        threads,
    })
}

/// A device of OpenCL 3 gives as its language the newest that it has in full, which is often 1.2.
fn standard(device_version: &str, language: &str) -> Option<&'static str> {
    let number = |text: &str, prefix| -> Option<(u32, u32)> {
        let (major, minor) = text.strip_prefix(prefix)?.split_whitespace().next()?.split_once('.')?;
        Some((major.parse().ok()?, minor.parse().ok()?))
    };
    match (number(device_version, "OpenCL ")?, number(language, "OpenCL C ")?) {
        ((3.., _), _) => Some(OPENCL_C_3),
        (_, (2.., _)) => Some("-cl-std=CL2.0"),
        (_, (1, 2..)) => Some("-cl-std=CL1.2"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_makers_cards_come_from_one_driver() {
        let (amd, nvidia, mut drivers) = (0x1002, 0x10DE, CardDrivers::default());
        let cards = [(amd, "AMD"), (amd, "AMD"), (nvidia, "NVIDIA CUDA"), (amd, "rusticl"), (nvidia, "OpenCLOn12")];
        let listed = cards.map(|(vendor, platform)| drivers.is_first(vendor, platform));
        assert_eq!(listed, [true, true, true, false, false]);
    }

    #[test]
    fn only_a_real_gpu_counts_as_one() {
        // OpenCL's bits: 1 is the default device, 2 a processor, 4 a GPU and 8 an accelerator.
        for (sorts, name, expected) in [
            (4, "QUALCOMM Adreno(TM) 740", false),
            (1 + 4, "gfx1100", false),
            (2, "AMD EPYC", true),
            (8, "Intel(R) FPGA Emulation Device", true),
            (1 + 2 + 4 + 8, "Oclgrind Simulator", true),
            (4, "llvmpipe (LLVM 15.0.6, 256 bits)", true),
        ] {
            assert_eq!(is_software(sorts, name), expected, "{name}");
        }
    }

    #[test]
    fn a_phones_gpu_is_integrated_whatever_its_driver_says() {
        for vendor in ["QUALCOMM", "ARM", "Imagination Technologies", "Apple"] {
            assert!(is_integrated(false, vendor), "{vendor}");
        }
        for vendor in ["NVIDIA Corporation", "Advanced Micro Devices, Inc.", "Intel(R) Corporation", ""] {
            assert!(!is_integrated(false, vendor) && is_integrated(true, vendor), "{vendor}");
        }
    }

    #[test]
    fn the_language_is_the_newest_that_the_device_has() {
        for (device, language, expected) in [
            ("OpenCL 3.0 Adreno(TM) 740", "OpenCL C 3.0 Adreno(TM) 740", Some("-cl-std=CL3.0")),
            ("OpenCL 3.0 CUDA", "OpenCL C 1.2 ", Some("-cl-std=CL3.0")),
            ("OpenCL 2.0 Adreno(TM) 640", "OpenCL C 2.0 Adreno(TM) 640", Some("-cl-std=CL2.0")),
            ("OpenCL 2.1 AMD-APP (3581.0)", "OpenCL C 1.2", Some("-cl-std=CL1.2")),
            ("OpenCL 1.1 Mesa 22.3.6", "OpenCL C 1.1 ", None),
            ("", "", None),
        ] {
            assert_eq!(standard(device, language), expected, "{device}");
        }
    }
}
