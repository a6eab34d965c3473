//! A plain interpreter of tensor-ir graphs, and the suite that holds every backend to it.
//!
//! ```
//! use brisq_conformance::Interpreter;
//! use tensor_ir::Plugin;
//!
//! let device = Plugin::linked::<Interpreter>().open(0, &[])?; // Or any other backend's device.
//! let report = brisq_conformance::check(&device, "rope/");
//! assert!(report.passed(), "{report}");
//! # Ok::<(), tensor_ir::Error>(())
//! ```
//!
//! Cases have names such as `matmul/Q4_0/17x96`, and their data is seeded by the name, so a failure can be run alone.

mod bounds;
mod cases;
mod compare;
mod filler;
mod interpreter;
mod play;
mod random;
mod report;
mod script;
pub mod speed;
mod weights;

use tensor_ir::Device;

pub use filler::compile_with_filler;
pub use interpreter::Interpreter;
pub use report::{Outcome, Report};

/// What the names of the cases with tensors of real size start with. They take the interpreter about a minute, so they
/// run only if the filter starts with this too.
pub const REAL_SIZE: &str = "real-size/";

/// Compares a device with the [`Interpreter`], in every case whose name contains `filter`.
///
/// An [NPU](tensor_ir::DeviceKind::Npu) may round its weights, and a matmul's operands and results, to F16, since its
/// matrix unit often has nothing wider.
pub fn check(device: &Device, filter: &str) -> Report {
    cases::run(filter, &[device], |script| compare::with_interpreter(script, device))
}

/// Checks that each token's results have the same bits whatever its batch, in every case whose name contains `filter`.
///
/// Runs are cut into chunks, reordered, and taken one sequence at a time, on both devices: the same backend with two
/// thread counts, say. It is a promise that a backend may make; [`check`] doesn't ask for it.
pub fn check_invariance(device: &Device, other: &Device, filter: &str) -> Report {
    cases::run(filter, &[device, other], |script| compare::across_batchings(script, device, other))
}
