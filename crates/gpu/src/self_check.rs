//! A quick check of a device's results, for backends that have never run on real hardware.

use tensor_ir::{DeviceInfo, DeviceKind, Error, ErrorKind, Plugin, Result};

use crate::{Device, Gpu, KernelCache};

/// Small whole decoders, which between them use nearly every kernel, and matmuls with the types of a Q4_K_M file.
const CASES: [&str; 7] = [
    "model/dense/Q1_0",
    "model/dense/Q4_0",
    "model/dense/F16",
    "model/experts/Q8_0",
    "model/recurrent/Q2_0",
    "matmul/shared-input/Q4_K+Q6_K",
    "matmul/Q6_K/subnormal",
];
/// With less memory free than this, a driver may fail at anything.
const LEAST_FREE_BYTES: u64 = 128 << 20;

/// Fails if the device's results are wrong. Until its identity changes, a pass is remembered for good and a failure
/// for a day.
pub(crate) fn on_first_use<D: Device>(
    device: &D,
    index: usize,
    options: &[(&str, &str)],
    asked: Option<bool>,
) -> Result<()> {
    let is_software =
        || D::devices().is_ok_and(|all| all.get(index).is_some_and(|info| info.kind == DeviceKind::Software));
    if !asked.unwrap_or_else(|| !D::PROVEN && !is_software()) {
        return Ok(());
    }
    check_once(Plugin::linked::<Gpu<D>>(), index, options, &device.identity(), &CASES, asked.is_some())
}

/// Opens a device with `self-check=false`, and fails unless it passes these conformance cases. A pass is remembered
/// for `identity`, and a failure for a day unless the device was full. Either is believed unless the check is asked for
/// `again`.
pub fn check_once(
    plugin: Plugin,
    index: usize,
    options: &[(&str, &str)],
    identity: &str,
    cases: &[&str],
    again: bool,
) -> Result<()> {
    let (cache, key) = (KernelCache::new(plugin.name()), ["self-check", identity]);
    if !again && cache.get(&key).is_some() {
        return Ok(());
    }
    let check = || {
        log::info!("{}: checking the results of {identity}, once", plugin.name());
        let twin = plugin.open(index, &[options, &[("self-check", "false")]].concat())?;
        compare(&twin, cases).map_err(|error| {
            if !plugin.devices().is_ok_and(|all| all.get(index).is_some_and(is_full)) {
                return error;
            }
            log::debug!("{error}");
            let advice = "close the other programs that use it, or choose another device";
            Error::new(ErrorKind::OutOfMemory, format!("{twin} has too little memory for its self-check; {advice}"))
        })
    };
    if again { check() } else { cache.attempt(&key, "its self-check", check) }?;
    cache.put(&key, &[]);
    Ok(())
}

fn is_full(device: &DeviceInfo) -> bool {
    device.memory > 0 && device.free_memory < LEAST_FREE_BYTES
}

fn compare(twin: &tensor_ir::Device, cases: &[&str]) -> Result<()> {
    for case in cases {
        let report = brisq_conformance::check(twin, case);
        if !report.passed_in_full() {
            let fault = report.to_string();
            let fault = fault.lines().next().unwrap_or_default();
            return Err(Error::unsupported(format!(
                "{twin} failed its self-check, so it isn't used; choose another device or update the driver ({fault})"
            )));
        }
    }
    Ok(())
}
