//! Why a calibration did not finish.

/// The result of calibrating.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a calibration did not finish.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The callback asked to stop. The finished layers are kept.
    #[error("cancelled")]
    Cancelled,
    /// The model is unreadable or unfit, or the work can't be saved.
    #[error(transparent)]
    File(#[from] brisq_formats::Error),
    /// The model could not be run.
    #[error("cannot run the model to calibrate it: {0}")]
    Backend(#[from] tensor_ir::Error),
    /// A type can't be written.
    #[error(transparent)]
    Codec(#[from] brisq_quant::Error),
    /// The threads could not be started.
    #[error("cannot start the threads: {0}; ask for fewer")]
    Threads(String),
}

impl Error {
    pub(crate) fn unfit(message: impl Into<String>) -> Self {
        Self::File(brisq_formats::Error::new(message))
    }

    pub(crate) fn threads(cause: impl ToString) -> Self {
        Self::Threads(cause.to_string())
    }
}
