//! Running conformance cases on a second opening of a device, and remembering how they ended.

use tensor_ir::{DType, Device, DeviceInfo, Error, ErrorKind, Graph, Plugin, Result};

use crate::KernelCache;

/// With less memory free than this, a driver may fail at anything.
const LEAST_FREE_BYTES: u64 = 128 << 20;

/// How to open a device again, without its check.
#[derive(Clone)]
pub(super) struct Twin {
    plugin: Plugin,
    index: usize,
    options: Vec<(String, String)>,
    identity: String,
    /// Whether a check runs even if its verdict is remembered.
    again: bool,
}

impl Twin {
    pub(super) fn new(plugin: Plugin, index: usize, options: &[(&str, &str)], identity: &str, again: bool) -> Self {
        let options = options.iter().chain(&[("self-check", "false")]);
        let options = options.map(|&(name, value)| (name.into(), value.into())).collect();
        Self { plugin, index, options, identity: identity.into(), again }
    }

    pub(super) fn backend(&self) -> &str {
        self.plugin.name()
    }

    pub(super) fn with_plain_kernels(&self) -> Self {
        let mut twin = self.clone();
        twin.options.push(("plain-kernels".into(), "true".into()));
        twin
    }

    /// Runs `check` on the twin, unless its verdict on this `subject` is remembered: a pass for good, and a failure for
    /// a day unless the device was full.
    pub(super) fn check(&self, subject: &str, check: impl FnOnce(&Device) -> Result<()>) -> Result<()> {
        let options: Vec<(&str, &str)> = self.options.iter().map(|(name, value)| (&**name, &**value)).collect();
        let is_plain = crate::option(&options, "plain-kernels", "true or false")? == Some(true);
        let key = ["self-check", &self.identity, subject, if is_plain { "plain" } else { "usual" }];
        let cache = KernelCache::new(self.backend());
        if !self.again && cache.get(&key).is_some() {
            return Ok(());
        }
        let run = || {
            log::info!("{}: checking {subject}, once for {}", self.backend(), self.identity);
            let twin = self.plugin.open(self.index, &options)?;
            check(&twin).map_err(|error| self.unless_full(&twin, error))
        };
        let outcome = if self.again { run() } else { cache.attempt(&key, "its self-check", run) };
        match &outcome {
            Ok(()) => cache.put(&key, &[]),
            // A check that was asked for overrules an earlier pass.
            Err(error) if error.kind() != ErrorKind::OutOfMemory => cache.remove(&key),
            Err(_) => {}
        }
        outcome
    }

    /// A device that is full isn't blamed for a failure.
    fn unless_full(&self, twin: &Device, error: Error) -> Error {
        let says_so = self.plugin.devices().is_ok_and(|all| all.get(self.index).is_some_and(is_full));
        // OpenCL doesn't report free memory, and other drivers' figures may be stale.
        if !says_so && !take_least_free(twin).is_err_and(|error| error.kind() == ErrorKind::OutOfMemory) {
            return error;
        }
        log::debug!("{error}");
        let advice = "close the other programs that use it, or choose another device";
        Error::new(ErrorKind::OutOfMemory, format!("{twin} has too little memory for its self-check; {advice}"))
    }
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
    let check = |twin: &Device| compare(twin, cases).map_err(|fault| refusal(twin, &fault));
    Twin::new(plugin, index, options, identity, again).check("the device", check)
}

/// Fails with the first fault in the cases whose names contain these filters.
pub(super) fn compare(twin: &Device, filters: &[impl AsRef<str>]) -> Result<()> {
    for filter in filters {
        let report = brisq_conformance::check(twin, filter.as_ref());
        if !report.passed_in_full() {
            return Err(Error::unsupported(report.to_string().lines().next().unwrap_or_default()));
        }
    }
    Ok(())
}

/// What the user is told of a device that is set aside as a whole.
pub(super) fn refusal(twin: &Device, fault: &Error) -> Error {
    let advice = "choose another device or update the driver";
    Error::unsupported(format!("{twin} failed its self-check, so it isn't used; {advice} ({fault})"))
}

/// Allocates [`LEAST_FREE_BYTES`], and frees them again.
fn take_least_free(twin: &Device) -> Result<()> {
    const ROW_BYTES: usize = 1 << 20;
    let mut graph = Graph::new();
    graph.state(DType::F32, LEAST_FREE_BYTES as usize / ROW_BYTES, ROW_BYTES / 4)?;
    graph.tensors().try_for_each(|(_, spec)| twin.allocate(&spec).map(drop))
}

fn is_full(device: &DeviceInfo) -> bool {
    device.memory > 0 && device.free_memory < LEAST_FREE_BYTES
}
