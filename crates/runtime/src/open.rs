//! The devices that this process has open.
//!
//! Models that ask for a device with the same options share it: its driver's context, its compiled kernels and, on the
//! CPU, its pool of threads. Their runs take turns. A device closes when the last model on it is dropped.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::backends::DeviceId;
use crate::{Device, Error, ErrorKind, Result};

static OPEN_DEVICES: Mutex<Vec<Weak<OpenDevice>>> = Mutex::new(Vec::new());

pub(crate) struct OpenDevice {
    pub(crate) handle: tensor_ir::Device,
    id: DeviceId,
    options: Vec<(String, String)>,
    /// A forked process has none of its parent's threads, so it must open the device again.
    process: u32,
    has_failed: AtomicBool,
    installing: Mutex<()>,
}

impl OpenDevice {
    /// Opens a device, unless it is open with these options already.
    pub(crate) fn get(device: &Device, options: Vec<(String, String)>) -> Result<Arc<Self>> {
        // The lock is held while the device opens, so that two models that load at once don't both open it.
        let mut open_devices = OPEN_DEVICES.lock().unwrap_or_else(PoisonError::into_inner);
        open_devices.retain(|open| open.strong_count() > 0);
        if let Some(open) = open_devices.iter().filter_map(Weak::upgrade).find(|open| open.serves(device, &options)) {
            return Ok(open);
        }

        let pairs: Vec<(&str, &str)> = options.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        let handle = device.plugin.open(device.index, &pairs).map_err(|error| opening_error(error).about(device))?;
        let open = Arc::new(Self {
            handle,
            id: device.id(),
            options,
            process: std::process::id(),
            has_failed: AtomicBool::new(false),
            installing: Mutex::new(()),
        });
        open_devices.push(Arc::downgrade(&open));
        Ok(open)
    }

    /// Waits until no other model holds this guard while it uploads and compiles.
    pub(crate) fn turn_to_install(&self) -> MutexGuard<'_, ()> {
        self.installing.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Passes on the outcome of a call. A device that fails may be lost for good, so later models don't get it.
    pub(crate) fn watch<T>(&self, outcome: tensor_ir::Result<T>) -> tensor_ir::Result<T> {
        if outcome.as_ref().is_err_and(|error| error.kind() == tensor_ir::ErrorKind::Failed) {
            self.has_failed.store(true, Ordering::Relaxed);
        }
        outcome
    }

    fn serves(&self, device: &Device, options: &[(String, String)]) -> bool {
        self.id == device.id()
            && self.options == options
            && self.process == std::process::id()
            && !self.has_failed.load(Ordering::Relaxed)
    }
}

/// A backend finds nothing invalid at this point but the user's options.
fn opening_error(error: tensor_ir::Error) -> Error {
    if error.kind() == tensor_ir::ErrorKind::Invalid { Error::new(ErrorKind::Invalid, error) } else { error.into() }
}
