//! Why a tool did not write its file.

use std::path::PathBuf;

use brisq_quant::ternary::Mismatch;
use tensor_ir::DType;

/// The result of a tool.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a tool did not write its file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A type is unknown, or has no encoder.
    #[error("cannot write the type {name:?}; choose one of {choices}")]
    #[non_exhaustive]
    UnsupportedType {
        /// What was asked for.
        name: String,
        /// What is possible.
        choices: String,
    },
    /// The model is quantized already, and [`allow_requantize`](crate::QuantizeOptions::allow_requantize) is off.
    #[error(
        "{}: the tensor {tensor} is quantized already, as {dtype}, and rounding twice loses quality; \
         start from the model's F16, BF16 or F32 file, or pass --allow-requantize",
        .path.display()
    )]
    #[non_exhaustive]
    AlreadyQuantized {
        /// The input.
        path: PathBuf,
        /// The first such tensor.
        tensor: String,
        /// Its type.
        dtype: DType,
    },
    /// A pattern for tensors' names is no regular expression.
    #[error("{pattern:?} is no regular expression: {cause}; correct it")]
    #[non_exhaustive]
    Pattern {
        /// The pattern.
        pattern: String,
        /// What is wrong with it.
        cause: String,
    },
    /// No control vector can be made of these prompts.
    #[error("{0}")]
    Prompts(String),
    /// The text is too short to calibrate on.
    #[error(
        "the calibration text has {tokens} tokens, and this model needs at least {needed}, which is about \
         {kilobytes} kB of English; give a longer text, or none, and the model writes its own"
    )]
    #[non_exhaustive]
    TooLittleText {
        /// How many tokens it has.
        tokens: usize,
        /// The fewest that will do.
        needed: usize,
        /// About how much text that is.
        kilobytes: usize,
    },
    /// A calibration could not be done.
    #[error("{0}")]
    Calibration(String),
    /// The model could not be loaded or run.
    #[error(transparent)]
    Run(#[from] brisq::Error),
    /// The threads could not be started.
    #[error("cannot start the threads: {0}; ask for fewer")]
    Threads(String),
    /// The callback asked to stop.
    #[error("cancelled; nothing was written")]
    Cancelled,
    /// The input is unreadable or unfit, or the output is unwritable.
    #[error(transparent)]
    File(brisq_formats::Error),
    /// A ternary container can't hold a quantized tensor, and
    /// [`allow_requantize`](crate::QuantizeOptions::allow_requantize) is off.
    #[error(
        "{}: {dtype} can't hold the tensor {tensor} exactly, as {cause}; choose Q2_0, which can, \
         or allow requantizing, which loses quality",
        .path.display()
    )]
    #[non_exhaustive]
    Inexact {
        /// The input.
        path: PathBuf,
        /// The first such tensor.
        tensor: String,
        /// The container.
        dtype: DType,
        /// What it can't hold.
        cause: Mismatch,
    },
}

impl Error {
    pub(crate) fn threads(cause: impl ToString) -> Self {
        Self::Threads(cause.to_string())
    }
}

impl From<brisq_formats::Error> for Error {
    fn from(error: brisq_formats::Error) -> Self {
        if error.kind() == brisq_formats::ErrorKind::Cancelled { Self::Cancelled } else { Self::File(error) }
    }
}
