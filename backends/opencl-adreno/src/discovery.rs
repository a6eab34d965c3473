//! Finding devices, and what they say of themselves.

use opencl3::device::{self, Device};
use opencl3::platform::get_platforms;
use tensor_ir::{DeviceInfo, DeviceKind, Error, Result};

use crate::driver::{self, Status, TEXEL_BYTES};

/// Devices that a processor serves, though their drivers may call them GPUs.
const SOFTWARE: [&str; 2] = ["llvmpipe", "Basic Render"];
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
    /// Whether its driver translates to Direct3D. Windows lists such a twin beside the maker's own.
    is_translated: bool,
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
    found.sort_by_key(|found| (found.info.kind == DeviceKind::Software, found.is_translated));
    Ok(found)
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

    let is_processor = device.dev_type().or_fail(ASK)? & device::CL_DEVICE_TYPE_CPU != 0;
    let kind = if is_processor || SOFTWARE.iter().any(|software| name.contains(software)) {
        DeviceKind::Software
    } else if device.host_unified_memory().unwrap_or(false) {
        DeviceKind::IntegratedGpu
    } else {
        DeviceKind::Gpu
    };
    let mut info = DeviceInfo::new(&name, kind);
    info.memory = device.global_mem_size().or_fail(ASK)?;
    // OpenCL doesn't say what is in use, so the desktop gets a share.
    info.free_memory = info.memory - info.memory / 8;

    let mut extensions: Vec<String> = device.extensions().or_fail(ASK)?.split_whitespace().map(Into::into).collect();
    // In OpenCL 3 subgroups are a feature, which needn't be listed.
    if standard == OPENCL_C_3 && device.max_num_sub_groups().is_ok_and(|count| count > 0) {
        extensions.push("cl_khr_subgroups".into());
    }
    let has_images = device.image_support().unwrap_or(false);
    let texels = if has_images { device.image_max_buffer_size().unwrap_or(0) } else { 0 };
    Ok(Found {
        identity: format!("{name}, {version}, driver {}", device.driver_version().or_fail(ASK)?),
        is_adreno: (name.contains("Adreno") || version.contains("Adreno"))
            && extensions.iter().any(|extension| extension.starts_with("cl_qcom_")),
        compute_units: device.max_compute_units().or_fail(ASK)? as usize,
        // Some compilers hold byte offsets in signed words.
        buffer_bytes: device.max_mem_alloc_size().or_fail(ASK)?.min(i32::MAX as u64) as usize,
        image_bytes: texels.saturating_mul(TEXEL_BYTES),
        is_translated: platform.contains("OpenCLOn12"),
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
    use super::standard;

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
