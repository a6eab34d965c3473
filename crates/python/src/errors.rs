//! brisq's errors, as the exceptions of `brisq/_errors.py`.

use std::fmt::Display;

use brisq::ErrorKind;
use pyo3::{PyErr, import_exception};

import_exception!(brisq._errors, Error);
import_exception!(brisq._errors, ContextExceededError);
import_exception!(brisq._errors, DeviceError);
import_exception!(brisq._errors, DownloadError);
import_exception!(brisq._errors, InvalidError);
import_exception!(brisq._errors, ModelError);
import_exception!(brisq._errors, OutOfMemoryError);

pub(crate) fn exception(kind: ErrorKind, message: impl Display) -> PyErr {
    let message = message.to_string();
    match kind {
        ErrorKind::ContextExceeded => ContextExceededError::new_err(message),
        ErrorKind::Device => DeviceError::new_err(message),
        ErrorKind::Download => DownloadError::new_err(message),
        ErrorKind::Invalid => InvalidError::new_err(message),
        ErrorKind::Model | ErrorKind::ModelChanged => ModelError::new_err(message),
        ErrorKind::OutOfMemory => OutOfMemoryError::new_err(message),
        _ => Error::new_err(message),
    }
}

pub(crate) fn raise(error: brisq::Error) -> PyErr {
    exception(error.kind(), error)
}

pub(crate) fn invalid(message: impl Display) -> PyErr {
    exception(ErrorKind::Invalid, message)
}
