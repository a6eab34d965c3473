//! The devices that OpenVINO offers.

use std::sync::LazyLock;

use tensor_ir::{DeviceInfo, DeviceKind, Error, Result};

use crate::ffi::Core;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Cpu,
    Gpu,
    Npu,
}

pub(crate) struct Found {
    /// OpenVINO's name for it, such as `GPU.1`.
    pub(crate) id: String,
    pub(crate) family: Family,
    pub(crate) info: DeviceInfo,
}

pub(crate) fn all() -> Result<&'static [Found]> {
    static ALL: LazyLock<Result<Vec<Found>>> = LazyLock::new(|| {
        let core = Core::new()?;
        let describe = |id: &String| describe(id, &|name| core.property(id, name).ok());
        let found: Vec<Found> = core.devices()?.iter().filter_map(describe).collect();
        if found.is_empty() {
            return Err(Error::unsupported("OpenVINO offers no device; install its CPU, GPU or NPU plugin"));
        }
        Ok(found)
    });
    ALL.as_deref().map_err(Error::clone)
}

fn describe(id: &str, property: &dyn Fn(&str) -> Option<String>) -> Option<Found> {
    let product = property("FULL_DEVICE_NAME")?;
    let (family, kind, memory) = match id.split('.').next()? {
        // It is slower than brisq's own kernels, and a software device runs only when it is named.
        "CPU" => (Family::Cpu, DeviceKind::Software, None),
        // OpenVINO also lists other makers' GPUs, which its kernels aren't written for.
        "GPU" if product.contains("Intel") => {
            let is_card = property("DEVICE_TYPE").is_some_and(|sort| sort.eq_ignore_ascii_case("discrete"));
            let kind = if is_card { DeviceKind::Gpu } else { DeviceKind::IntegratedGpu };
            (Family::Gpu, kind, property("GPU_DEVICE_TOTAL_MEM_SIZE"))
        }
        "NPU" => (Family::Npu, DeviceKind::Npu, property("NPU_DEVICE_TOTAL_MEM_SIZE")),
        _ => return None,
    };
    let mut info = DeviceInfo::new(format!("{} as OpenVINO's {id}", product.trim()), kind);
    info.memory = memory.and_then(|bytes| bytes.parse().ok()).unwrap_or(0);
    // OpenVINO doesn't say what is free.
    info.free_memory = info.memory / 8 * 7;
    // Attention holds all of a batch's scores at once, and with static shapes a short prompt costs a whole batch.
    info.batch_rows = if family == Family::Npu { 64 } else { 256 };
    Some(Found { id: id.to_owned(), family, info })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn info(id: &str, product: &str, sort: &str) -> Option<(DeviceKind, u64)> {
        let property = |name: &str| match name {
            "FULL_DEVICE_NAME" => Some(product.to_owned()),
            "DEVICE_TYPE" => Some(sort.to_owned()),
            _ => name.starts_with(&id[..3]).then(|| "4096".to_owned()),
        };
        describe(id, &property).map(|found| (found.info.kind, found.info.memory))
    }

    #[test]
    fn only_intels_accelerators_are_real_devices() {
        assert_eq!(info("CPU", "Intel(R) Core(TM)", "integrated"), Some((DeviceKind::Software, 0)));
        assert_eq!(info("GPU.0", "Intel(R) Graphics", "integrated"), Some((DeviceKind::IntegratedGpu, 4096)));
        assert_eq!(info("GPU.1", "Intel(R) Arc(TM) B580", "discrete"), Some((DeviceKind::Gpu, 4096)));
        assert_eq!(info("NPU", "Intel(R) AI Boost", "integrated"), Some((DeviceKind::Npu, 4096)));
        assert_eq!(info("GPU", "NVIDIA GeForce RTX 4060", "discrete"), None);
        assert_eq!(info("GNA", "GNA_SW", "integrated"), None);
    }
}
