//! wgpu reports failures through callbacks, and by default panics. This turns them into errors.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tensor_ir::{Error, ErrorKind, Result};

use crate::platform;

#[derive(Clone, Default)]
pub(crate) struct Faults(Arc<Mutex<Reported>>);

#[derive(Default)]
struct Reported {
    /// The first since the last check; later ones follow from it.
    error: Option<Error>,
    loss: Option<Error>,
}

impl Faults {
    pub(crate) fn watch(device: &wgpu::Device) -> Self {
        let faults = Self::default();
        let (on_error, on_loss) = (faults.clone(), faults.clone());
        device.on_uncaptured_error(Arc::new(move |error| {
            on_error.note(match error {
                wgpu::Error::OutOfMemory { .. } => out_of_memory(),
                error => failure(error),
            });
        }));
        device.set_device_lost_callback(move |_, reason| on_loss.lose(&reason));
        faults
    }

    pub(crate) fn note(&self, error: Error) {
        self.reported().error.get_or_insert(error);
    }

    pub(crate) fn lose(&self, reason: &str) {
        // wgpu gives a device up if it has no memory for objects of its own.
        let error = if reason == wgpu::hal::DeviceError::OutOfMemory.to_string() {
            out_of_memory()
        } else {
            let message = format!("the GPU was lost ({reason}); start again, with smaller batches if it timed out");
            Error::new(ErrorKind::Failed, message)
        };
        self.reported().loss.get_or_insert(error);
    }

    /// Waits for what has been submitted, and checks.
    pub(crate) fn wait(&self, device: &wgpu::Device, queue: &wgpu::Queue) -> Result<()> {
        if let Err(error) = platform::wait_in_driver(queue) {
            self.lose(&error.to_string());
        }
        if self.reported().loss.is_none() {
            match catch_unwind(AssertUnwindSafe(|| device.poll(wgpu::PollType::wait_indefinitely()))) {
                Ok(Ok(_)) => {}
                Ok(Err(error)) => self.note(failure(error)),
                Err(_) => self.lose("while waiting"),
            }
        }
        self.check()
    }

    /// Fails if anything went wrong since the last check, and for good once the device is lost.
    pub(crate) fn check(&self) -> Result<()> {
        let mut reported = self.reported();
        let error = reported.error.take();
        reported.loss.clone().or(error).map_or(Ok(()), Err)
    }

    fn reported(&self) -> MutexGuard<'_, Reported> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn out_of_memory() -> Error {
    let message = "the GPU is out of memory; use a smaller context, batch or model, or another device";
    Error::new(ErrorKind::OutOfMemory, message)
}

pub(crate) fn failure(cause: impl std::fmt::Display) -> Error {
    // Some of wgpu's errors show their sort only as text.
    if cause.to_string().contains(&wgpu::wgc::device::DeviceError::OutOfMemory.to_string()) {
        return out_of_memory();
    }
    Error::new(ErrorKind::Failed, format!("the GPU's driver failed: {cause}"))
}
