//! What a tool tells its caller.

use std::fmt;

use brisq_quant::ternary::Mismatch;
use tensor_ir::DType;

/// News for a tool's callback. Every notice comes before the first progress.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// Something that the user should read.
    Notice(&'a Notice),
    /// A tensor was written.
    Progress(Progress<'a>),
    /// The weights are being read, or a tensor is taking a while, and the callback has a chance to stop the work.
    Working,
    /// Long work before any tensor is written has got this far. It comes several times a second.
    #[non_exhaustive]
    Task {
        /// What is being done.
        task: Task,
        /// How much is done, in units that each take about as long.
        done: u64,
        /// How much there is.
        total: u64,
    },
}

/// A part of a calibration. `Display` gives the words to show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Task {
    /// The model writes its own text.
    WritingText,
    /// Its layers are rounded in turn.
    Calibrating,
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::WritingText => "writing calibration text",
            Self::Calibrating => "calibrating",
        })
    }
}

/// The tensor that was just written, and how far the work is.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The tensor's name.
    pub tensor: &'a str,
    /// Its type in the input.
    pub from: DType,
    /// Its type in the output.
    pub to: DType,
    /// Bytes of the input's tensors that are done.
    pub done_bytes: u64,
    /// Bytes of all the input's tensors.
    pub total_bytes: u64,
}

/// Something that the user did not ask for, or may not expect. `Display` gives the sentence to show.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Notice {
    /// Tensors get a wider type, because their rows are no whole number of blocks.
    #[non_exhaustive]
    WiderType {
        /// Their names. Never empty.
        tensors: Vec<String>,
        /// The type that they would have had.
        wanted: DType,
        /// The type that they get.
        used: DType,
    },
    /// The model was not trained for a 1-bit or 2-bit type, and plain rounding will ruin it.
    #[non_exhaustive]
    Ruinous {
        /// The first tensor that shows it.
        tensor: String,
        /// The type.
        dtype: DType,
        /// The norm of that tensor's rounding error over the norm of its weights, on a sample of rows.
        relative_error: f64,
    },
    /// The model's weights are binary or ternary already, and another type was asked for than the one that suits them.
    #[non_exhaustive]
    TrainedFor {
        /// The type that stores them exactly.
        dtype: DType,
        /// Whether they get at least as many bits.
        is_kept: bool,
    },
    /// Matrices have no entry in the importance matrix, and are rounded without.
    #[non_exhaustive]
    NoImportance {
        /// Their names. Never empty.
        tensors: Vec<String>,
    },
    /// Ternary tensors move to another container, and no tensor's values change.
    RewrittenLosslessly,
    /// Tensors get Q2_0, because the ternary container that they would have had can't hold them.
    #[non_exhaustive]
    WiderContainer {
        /// Their names. Never empty.
        tensors: Vec<String>,
        /// The container.
        wanted: DType,
        /// What it can't hold.
        cause: Mismatch,
    },
    /// Tensors that are nearly ternary are rounded, because their container can't hold them.
    #[non_exhaustive]
    Inexact {
        /// Their names. Never empty.
        tensors: Vec<String>,
        /// The container.
        dtype: DType,
        /// What it can't hold.
        cause: Mismatch,
    },
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WiderType { tensors, wanted, used } => {
                let tensors = in_short(tensors);
                let block = wanted.block_len();
                write!(f, "{tensors}: falling back to {used}, as {wanted} needs rows in multiples of {block}")
            }
            Self::Ruinous { tensor, dtype, relative_error } => write!(
                f,
                "this model was not trained for {dtype}, and plain rounding will ruin it \
                 (the error in {tensor} is {:.0}% of its weights); add --calibrate, or use a wider type such as Q4_K_M",
                relative_error * 100.0
            ),
            Self::TrainedFor { dtype, is_kept } => {
                let kind = if *dtype == DType::Q1_0 { "binary" } else { "two-bit or ternary" };
                let fate = if *is_kept { "no other type is better" } else { "fewer bits will ruin them" };
                write!(f, "this model's weights are {kind} already: {dtype} stores them exactly, and {fate}")
            }
            Self::NoImportance { tensors } => write!(f, "{}: rounding without an importance matrix", in_short(tensors)),
            Self::RewrittenLosslessly => f.write_str("moving the ternary weights to another container, with no loss"),
            Self::WiderContainer { tensors, wanted, cause } => {
                write!(f, "{}: using Q2_0, since {wanted} would lose weights: {cause}", in_short(tensors))
            }
            Self::Inexact { tensors, dtype, cause } => {
                write!(f, "{}: rounding to {dtype} changes weights, as {cause}", in_short(tensors))
            }
        }
    }
}

fn in_short(tensors: &[String]) -> String {
    match tensors {
        [first, others @ ..] if !others.is_empty() => format!("{first} and {} more", others.len()),
        _ => tensors.concat(),
    }
}

/// What a tool wrote.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// How many tensors.
    pub tensors: usize,
    /// The size of the input's tensors.
    pub input_bytes: u64,
    /// The size of the file.
    pub output_bytes: u64,
    /// The mean size of a weight in the file.
    pub bits_per_weight: f64,
}
