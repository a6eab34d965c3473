//! A quick check of a device's results, for backends that have never run on real hardware.

use tensor_ir::{DeviceKind, Error, Plugin, Result};

use crate::{Device, Gpu, KernelCache};

/// Small whole decoders, which between them use nearly every kernel.
const CASES: [&str; 5] =
    ["model/dense/Q1_0", "model/dense/Q4_0", "model/dense/F16", "model/experts/Q8_0", "model/recurrent/Q2_0"];

/// Fails if the device's results are wrong. A pass is remembered until its identity changes.
pub(crate) fn on_first_use<D: Device>(
    device: &D,
    index: usize,
    options: &[(&str, &str)],
    asked: Option<bool>,
) -> Result<()> {
    if !asked.unwrap_or(!D::PROVEN) {
        return Ok(());
    }
    let (backend, identity) = (D::NAME.to_string_lossy(), device.identity());
    let (cache, key) = (KernelCache::new(&backend), ["self-check", &identity]);
    let is_software =
        || D::devices().is_ok_and(|all| all.get(index).is_some_and(|info| info.kind == DeviceKind::Software));
    if asked.is_none() && (cache.get(&key).is_some() || is_software()) {
        return Ok(());
    }
    log::info!("{backend}: checking the results of {identity}, once");
    let twin = Plugin::linked::<Gpu<D>>().open(index, &[options, &[("self-check", "false")]].concat())?;
    for case in CASES {
        let report = brisq_conformance::check(&twin, case);
        if !report.passed_in_full() {
            let fault = report.to_string();
            let fault = fault.lines().next().unwrap_or_default();
            return Err(Error::unsupported(format!(
                "{twin} failed its self-check, so it isn't used; choose another device or update the driver ({fault})"
            )));
        }
    }
    cache.put(&key, &[]);
    Ok(())
}
