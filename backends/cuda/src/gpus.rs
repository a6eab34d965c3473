//! The GPUs that can be used.
#![allow(unsafe_code)]

use std::ffi::CStr;

use brisq_simt::Compiler;
use cudarc::driver::sys::CUdevice;
use cudarc::driver::sys::CUdevice_attribute::*;
use tensor_ir::{DeviceInfo, DeviceKind, Error, Result};

use crate::api::{self, call};
use crate::{nvrtc, ptx};

/// The first compute capability with `dp4a`.
const OLDEST_CAPABILITY: u32 = 61;
/// The first whose tensor cores multiply bytes.
pub(crate) const TURING: u32 = 75;
/// The models that are built on the Turing chips without tensor cores, TU116 and TU117, beside the GTX 16 series.
const SMALL_TURINGS: [&str; 9] = ["MX450", "MX550", "T400", "T500", "T550", "T600", "T1000", "T1200", "T2000"];

pub(crate) struct Gpu {
    pub(crate) device: CUdevice,
    /// Without its free memory.
    pub(crate) info: DeviceInfo,
    /// 86 for 8.6.
    pub(crate) capability: u32,
    pub(crate) processors: usize,
    /// Absent if the embedded PTX serves it.
    pub(crate) compiler: Option<Compiler>,
}

/// Whether tensor cores are the faster way. The small Turing chips take their instructions but run them slowly, and
/// only the name tells those chips from the others.
pub(crate) fn has_tensor_cores(name: &str, capability: u32) -> bool {
    if capability != TURING {
        return capability > TURING;
    }
    let is_small = name.contains("GTX 16") || name.split(' ').any(|word| SMALL_TURINGS.contains(&word));
    !is_small
}

/// At least one, or the reason why the first can't be used.
pub(crate) fn usable() -> Result<Vec<Gpu>> {
    let (driver_major, _) = api::version()?;
    let mut count = 0;
    // SAFETY: the driver is loaded.
    unsafe { call!(cuDeviceGetCount(&mut count)) }?;
    brisq_simt::usable((0..count).map(|ordinal| describe(ordinal, driver_major)))
}

fn describe(ordinal: i32, driver_major: i32) -> Result<Gpu> {
    let (mut device, mut name, mut memory) = (0, [0_u8; 256], 0);
    // SAFETY: the driver is loaded, and the name has room for a NUL after what it writes.
    unsafe {
        call!(cuDeviceGet(&mut device, ordinal))?;
        call!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
        call!(cuDeviceTotalMem_v2(&mut memory, device))?;
    }
    let attribute = |attribute| {
        let mut value = 0;
        // SAFETY: as above.
        unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device)) }.map(|()| value.cast_unsigned())
    };
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
    let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    let capability = 10 * major + minor;
    if capability < OLDEST_CAPABILITY {
        return Err(Error::unsupported(format!(
            "{name} has compute capability {major}.{minor}, and 6.1 is needed; use Vulkan"
        )));
    }
    let compiler = (!ptx::serves(capability)).then(|| nvrtc::find(driver_major, capability)).transpose();
    let compiler = compiler.map_err(|error| {
        Error::unsupported(format!(
            "this build has no kernels for {name} and can't compile them: {error}; {}",
            nvrtc::ADVICE
        ))
    })?;

    let is_integrated = attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0;
    let mut info = DeviceInfo::new(name, if is_integrated { DeviceKind::IntegratedGpu } else { DeviceKind::Gpu });
    info.memory = memory as u64;
    let processors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize;
    Ok(Gpu { device, info, capability, processors, compiler })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_small_turing_chips_have_no_tensor_cores() {
        for name in ["NVIDIA GeForce GTX 1660 SUPER", "GeForce GTX 1650", "NVIDIA GeForce MX450", "NVIDIA T400 4GB"] {
            assert!(!has_tensor_cores(name, 75), "{name}");
        }
        for name in ["Tesla T4", "NVIDIA GeForce RTX 2060", "Quadro RTX 4000", "NVIDIA TITAN RTX"] {
            assert!(has_tensor_cores(name, 75), "{name}");
        }
        assert!(has_tensor_cores("NVIDIA GeForce RTX 3050", 86));
        assert!(!has_tensor_cores("Tesla V100-SXM2-16GB", 70));
    }
}
