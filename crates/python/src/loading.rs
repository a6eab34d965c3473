//! The options for loading, and the devices to choose from.

use std::path::PathBuf;

use brisq::{Adapter, Backends, LoadOptions, Projector, Speculation};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::errors::{invalid, raise};
use crate::keywords;
use crate::waiting::aside;

pub(crate) fn options(given: &Bound<'_, PyDict>) -> PyResult<LoadOptions> {
    let mut options = LoadOptions::default();
    keywords::read(given, |name, value| {
        match name {
            "backend_dir" => options.backend_dir = value.extract()?,
            "cache_dir" => options.cache_dir = value.extract()?,
            "chat_template" => options.chat_template = value.extract()?,
            "context" => options.context = value.extract()?,
            "device" => options.device = value.extract()?,
            "draft" => options.speculation = Speculation::Draft(value.extract()?),
            "gpu_layers" => options.gpu_layers = value.extract()?,
            "image_max_tokens" => options.image_max_tokens = value.extract()?,
            "kv_type" => options.key_type = value.extract::<&str>()?.parse().map_err(raise)?,
            "lora" => options.adapters.push(Adapter::lora(value.extract::<PathBuf>()?, 1.0).map_err(raise)?),
            "pooling" => options.pooling = Some(value.extract::<&str>()?.parse().map_err(invalid)?),
            "projector" => options.projector = Projector::File(value.extract()?),
            "_repository_projector" => options.projector = Projector::Optional(value.extract()?),
            "sequences" => options.sequences = value.extract()?,
            "threads" => options.threads = value.extract()?,
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    options.value_type = options.key_type;
    Ok(options)
}

/// The fields of `brisq.Device`.
type Device = (String, String, &'static str, u64, u64);

#[pyfunction]
pub(crate) fn devices(py: Python<'_>, backend_dir: Option<PathBuf>) -> PyResult<Vec<Device>> {
    use brisq::DeviceKind::*;
    let describe = |device: brisq::Device| {
        let kinds = [(Cpu, "cpu"), (Gpu, "gpu"), (IntegratedGpu, "integrated_gpu"), (Npu, "npu")];
        let kind = kinds.into_iter().find(|&(kind, _)| kind == device.kind).map_or("software", |(_, name)| name);
        (device.to_string(), device.name, kind, device.memory, device.free_memory)
    };
    aside(py, move |_| {
        let (devices, skipped) = Backends::discover(backend_dir.as_deref()).devices();
        // A backend that is linked in and has no driver is nothing to warn of.
        let level = |skipped: &brisq::Skipped| if skipped.path.is_some() { log::Level::Warn } else { log::Level::Info };
        skipped.iter().for_each(|skipped| log::log!(target: "brisq", level(skipped), "skipped {skipped}"));
        Ok(devices.into_iter().map(describe).collect())
    })
}
