//! wgpu reports failures through callbacks, and by default panics. This turns them into errors.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tensor_ir::{Error, ErrorKind, Result};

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
                wgpu::Error::OutOfMemory { .. } => Error::new(
                    ErrorKind::OutOfMemory,
                    "the GPU is out of memory; use a smaller context, batch or model, or another device",
                ),
                error => failure(error),
            });
        }));
        device.set_device_lost_callback(move |_, reason| {
            let message = format!("the GPU was lost ({reason}); start again, with smaller batches if it timed out");
            on_loss.reported().loss = Some(Error::new(ErrorKind::Failed, message));
        });
        faults
    }

    pub(crate) fn note(&self, error: Error) {
        self.reported().error.get_or_insert(error);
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

pub(crate) fn failure(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Failed, format!("the GPU's driver failed: {cause}"))
}
